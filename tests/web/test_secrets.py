import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, Worker, new_token, ok, unique
from tests.support.waiting import wait_for
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow


def store(page, name, value):
    page.get_by_role("button", name="New secret").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Value").fill(value)
    expect(page.get_by_label("Value")).to_have_css("-webkit-text-security", "disc")
    page.get_by_role("button", name="Store").click()
    expect(page.get_by_role("rowheader", name=name)).to_be_visible()


def test_a_secret_is_stored_given_to_a_job_and_deleted(visit, server, project):
    worker = Worker(server.api)
    ok(server.api.put(f"/projects/{project}/secrets/OTHER", json={"value": "x"}))
    page = visit(f"/secrets?project={project}")
    store(page, "HUB", "hunter2\n")
    assert "hunter2" not in page.content()

    page.get_by_role("link", name="Queue").click()
    page.get_by_role("button", name="Submit a job").click()
    page.get_by_label("Recipe").select_option("")
    for label, text in {"Project": project, "Queue": worker.queue, "Command": "x", "Secrets": "HUB, NONE"}.items():
        page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Submit", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("epochal secret set NONE")
    page.get_by_label("Secrets", exact=True).fill("HUB")
    page.get_by_role("button", name="Submit", exact=True).click()
    page.get_by_role("link", name="Details").click()
    expect(page.get_by_text("HUB (the project's)")).to_be_visible()
    assignment = worker.claim()
    Run(server.api, assignment["run"]).finish()
    assert assignment["secrets"] == {"HUB": "hunter2"}

    page.goto(f"{server.url}/secrets?project={project}")
    page.get_by_role("button", name="Delete HUB").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("rowheader")).to_have_text(["OTHER"])


@pytest.mark.exhaustive
def test_a_colleagues_job_is_rerun_with_ones_own_secret_only_by_choice(visit, server, project):
    worker, name = Worker(server.api), unique("K").replace("-", "_")
    with server.http(new_token(server.api, unique("ann"), "submit")) as ann:
        job = {"project": project, "queue": worker.queue, "command": ["x"], "secrets": {name: "anns"}}
        run = ok(ann.post("/jobs", json=job))
    worker.take().finish()
    page = visit("/secrets")
    store(page, name, "line 1\nline 2\n")
    assert_accessible(page)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.set_viewport_size({"width": 1280, "height": 800})

    page.goto(f"{server.url}/runs/{run['id']}")
    page.get_by_role("button", name="Rerun").click()
    page.get_by_role("button", name="Queue the new job").click()
    expect(page.get_by_role("alert")).to_contain_text("theirs alone")
    page.get_by_role("checkbox", name=name).check()
    page.get_by_role("button", name="Queue the new job").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("link", name="Details").click()
    expect(page.get_by_text(f"{name} (stored)")).to_be_visible()
    assignment = worker.claim()
    Run(server.api, assignment["run"]).finish()
    assert assignment["secrets"] == {name: "line 1\nline 2\n"}
    ok(server.api.delete(f"/secrets/{name}"))


@pytest.mark.exhaustive
def test_a_colleagues_job_is_forked_with_ones_own_secret_only_by_choice(visit, server, project):
    worker, name = Worker(server.api), unique("K").replace("-", "_")
    with server.http(new_token(server.api, unique("ann"), "submit")) as ann:
        job = {"project": project, "queue": worker.queue, "command": ["x"], "secrets": {name: "anns"}}
        ok(ann.post("/jobs", json=job))
    source = worker.take()
    source.save(1)
    source.finish()
    ok(server.api.put(f"/secrets/{name}", json={"value": "mine"}))
    page = visit(f"/runs/{source.id}")
    page.get_by_role("button", name="Fork").first.click()
    page.get_by_role("button", name="Fork from step 1").click()
    expect(page.get_by_role("alert")).to_contain_text("theirs alone")
    page.get_by_role("checkbox", name=name).check()
    page.get_by_role("button", name="Fork from step 1").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assignment = worker.claim()
    Run(server.api, assignment["run"]).finish()
    assert assignment["secrets"] == {name: "mine"}
    ok(server.api.delete(f"/secrets/{name}"))


@pytest.mark.exhaustive
def test_an_admin_is_warned_of_a_missing_key_until_it_is_back(visit, server):
    file = server.data / "secret-key"
    away = file.rename(file.with_name("away"))
    try:
        wait_for(lambda: ok(server.api.get("/auth/me"))["warnings"], "a warning")
        page = visit("/")
        expect(page.locator(".banners code")).to_have_text("epochal key forget")
    finally:
        away.rename(file)
    wait_for(lambda: not ok(server.api.get("/auth/me"))["warnings"], "the warning to go")
    page.reload()
    expect(page.get_by_role("button", name="Menu of")).to_be_visible()
    expect(page.locator(".banners")).not_to_contain_text("key")
