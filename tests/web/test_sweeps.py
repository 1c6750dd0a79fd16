import pytest
from playwright.sync_api import expect

from tests.support.processes import Server
from tests.support.rest import Run, Worker, ok
from tests.support.waiting import wait_for
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_a_sweep_is_found_read_and_cancelled(visit, tmp_path, project):
    with Server(tmp_path) as server:  # A worker that has connected changes what a server accepts.
        worker = Worker(server.api, slots=2)
        search = {"metric": "acc", "mode": "max", "method": "grid", "parameters": {"lr": [0.1, 0.01, 0.001, 1]}}
        job = {"project": project, "name": "<b>lr", "command": ["train"], "queue": worker.queue}
        ok(server.api.post("/sweeps", json={**job, **search, "parallel": 2, "halving": {"min_step": 5}}))
        Run.start(server.api, project, name="outsider").finish()
        good, bad = (Run(server.api, wait_for(lambda: worker.claim(wait=5))["run"]) for _ in range(2))
        good.log("acc", [5], [0.9])
        best = good.save(5)
        bad.log("acc", [5], [0.2])
        wait_for(lambda: ok(bad.heartbeat())["stop"])
        good.finish()
        bad.finish()

        page = visit(f"/projects/{project}", server=server)
        page.get_by_role("link", name="Sweeps").click()
        expect(page.get_by_role("table", name="Sweeps")).to_contain_text("2 of 4")
        assert_accessible(page)
        page.get_by_role("link", name="<b>lr").click()
        page.reload()
        rows = page.get_by_role("region", name="Trials").get_by_role("row")
        expect(rows).to_have_count(5)
        expect(rows.nth(1)).to_contain_text("best checkpoint")
        expect(rows.nth(2)).to_contain_text("acc 0.2 ranked 2 of 2")
        assert best["id"] in page.get_by_role("link", name="Download best").get_attribute("href")
        assert_accessible(page)

        page.get_by_role("button", name="Cancel sweep").click()
        page.get_by_role("button", name="Yes, cancel it").click()
        expect(page.get_by_role("region", name="Progress")).to_contain_text("2 cancelled")
        page.get_by_role("link", name="Runs and charts").click()
        expect(page.get_by_role("region", name="Runs")).to_contain_text("4 match")
        page.close()
