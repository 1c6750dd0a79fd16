"""Rerunning and reprioritising jobs, and what the pages say of nodes, shares of a GPU and chains."""

import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, Worker, ok
from tests.web.accessibility import assert_accessible
from tests.web.test_queue import fill

pytestmark = pytest.mark.slow


def test_a_job_is_submitted_in_a_chain_reprioritised_and_rerun(visit, server, project, run):
    run.save(1)
    page = visit("/queue")
    page.get_by_role("button", name="Submit a job").click()
    form = page.get_by_role("dialog")
    form.get_by_label("Recipe").select_option("")
    fill(form, {"Project": project, "Name": project, "Command": "true", "Config": "lr=1", "Queue": "nowhere"})
    fill(
        form,
        {"Nodes": "2", "Environment": "worker", "After": "baseline", "Inputs": "a=baseline:latest b=baseline:latest"},
    )
    form.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("link", name="baseline")).to_have_count(3)
    job = Run(server.api, ok(server.api.get(f"/runs/{page.url.rsplit('/')[-1]}")))

    page.goto(f"{server.url}/queue")
    page.get_by_role("button", name=f"Reprioritise {project}").click()
    ok(server.api.patch(job.path, json={"gpus": 4}))
    fill(form, {"Priority": "7", "Queue": "elsewhere", "Timeout": "90m"})
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name=project)).to_contain_text("elsewhere")
    spec = job.view()["job"]
    assert spec["timeout"] == 5400
    assert [spec[key] for key in ("priority", "gpus", "nodes", "environment", "after")] == [7, 4, 2, "worker", [run.id]]

    page.get_by_role("row", name=project).get_by_role("link").first.click()
    page.get_by_role("button", name="Rerun").click()
    fill(form, {"Key": "lr", "Value of lr": "0.5", "GPUs": "0.25", "Inputs": f"b={run.id}:latest", "After": ""})
    page.keyboard.press("Enter")
    expect(form.get_by_label("GPUs")).to_have_attribute("aria-invalid", "true")
    assert_accessible(page)
    fill(form, {"Nodes": ""})
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{project}-rerun")
    again = Run(server.api, ok(server.api.get(f"/runs/{page.url.rsplit('/')[-1]}")))
    assert again.view()["config"] == {"lr": 0.5}
    assert again.view()["job"] == spec | {"gpus": 0.25, "nodes": 1, "after": [], "inputs": {"b": f"{run.id}:latest"}}
    for queued in (job, again):
        queued.cancel()


def test_nodes_and_shares_are_told_apart(visit, server, project):
    first = Worker(server.api, host="north", gpus=1, splits_slots=True)
    second = Worker(server.api, first.queue, host="south")
    first.submit(project, nodes=2)
    job = first.take()
    second.claim()
    for node, text in [(0, "step 1 "), (1, "warming\r"), (0, "done\nstep 2\n"), (1, "ready\n")]:
        ok(server.api.post(f"{job.path}/console", json={"attempt": 1, "node": node, "text": text}))

    page = visit(f"/runs/{job.id}?tab=console")
    output = page.get_by_role("log")
    expect(output).to_have_text("[node 0] step 1 done[node 1] ready[node 0] step 2")
    page.get_by_label("Node", exact=True).select_option("Node 1")
    expect(output).to_have_text("ready")
    expect(page.get_by_role("button", name="Earlier")).to_be_hidden()
    page.goto(f"{server.url}/runs/{job.id}?tab=details")
    expect(page.locator(".attempt")).to_contain_text("Node 1south")
    job.finish()

    first.submit(project, name="small", gpus=0.25)
    small = first.take(free_gpus=1)
    first.beat(holding=[{"run": small.id, "attempt": 1, "gpus": [0], "share": 0.25}])
    page.goto(f"{server.url}/queue")
    usage = page.get_by_role("listitem", name=first.id).locator("dl > div")
    expect(usage).to_have_text(["0.25 of GPU 0small", "0.75 of GPU 0free"])
    small.finish()
