"""Nothing stale or refused is shown as current, and only what the user may do is offered."""

import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, Worker, new_token, ok, unique
from tests.web.test_project_page import names
from tests.web.test_run_page import gif, log_media, press, show

pytestmark = pytest.mark.slow


def sign_in(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Menu of")).to_be_visible()


def test_nothing_of_the_earlier_user_remains_in_any_tab(visit, server, run):
    first = ok(server.api.post("/tokens", json={"user": unique(), "scopes": ["read"], "projects": [run.project]}))
    page = visit(run.path, signed_in=False)
    sign_in(page, first["token"])
    other = page.context.new_page()
    other.goto(f"{server.url}{run.path}")
    for tab in (page, other):
        expect(tab.get_by_role("heading", name="baseline")).to_be_visible()
    for action in ("Edit", "Fork", "Cancel run", "Add notes"):
        expect(page.get_by_role("button", name=action, exact=True)).to_have_count(0)

    ok(server.api.delete(f"/tokens/{first['id']}"))
    sign_in(page, new_token(server.api, unique(), "read", projects=["another"]))
    for tab in (page, other):
        expect(tab.get_by_role("alert")).to_be_visible()
        expect(tab.get_by_text("baseline")).to_have_count(0)

    page.goto(f"{server.url}/#token=wrong")
    expect(page.get_by_text("The sign-in link did not work, so you are still signed in")).to_be_visible()


@pytest.mark.exhaustive
def test_failing_polls_and_a_deleted_project_are_noticed_and_the_trash_brings_it_back(visit, server, run):
    run.finish()
    page = visit(f"/projects/{run.project}")
    expect(names(page)).to_have_text(["baseline"])
    page.route("**/table", lambda route: route.fulfill(status=507, body="broken"))
    expect(page.get_by_text("Showing what was last received")).to_be_visible()
    page.unroute("**/table")
    expect(page.get_by_text("Showing what was last received")).to_be_hidden()

    ok(server.api.delete(f"/projects/{run.project}"))
    expect(page.get_by_role("alert").first).to_contain_text(run.project)
    page.get_by_role("link", name="Trash", exact=True).click()
    page.reload()
    press(page, f"Bring back {run.project}")
    expect(page.get_by_text(f"Brought back {run.project}")).to_be_visible()

    name = unique()
    doomed = Run.start(server.api, run.project, name=name)
    doomed.finish()
    ok(server.api.delete(doomed.path))
    press(page, f"Purge {name}")
    expect(page.get_by_role("dialog")).to_contain_text(f"Purge {name}?")
    ok(server.api.post(f"{doomed.path}/undelete"))
    press(page, "Delete for good")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was deleted")
    ok(server.api.delete(doomed.path))
    press(page, "Delete for good")
    expect(page.get_by_role("row", name=name)).to_have_count(0)
    assert server.api.post(f"{doomed.path}/undelete").status_code == 404
    page.goto(f"{server.url}/projects/{run.project}?run={doomed.id}")
    expect(page.get_by_text("1 selected run cannot be found")).to_be_visible()
    expect(names(page)).to_have_text(["baseline"])


def test_an_image_is_never_shown_under_another_step(visit, run):
    for step in (1, 2):
        log_media(run, "image", "clip", step, "clip.gif", gif(step))
    page = visit(f"{run.path}?tab=media")
    clip = page.get_by_role("figure", name="clip")
    expect(clip.get_by_role("img", name="step 2")).to_have_js_property("naturalWidth", 2)
    held = []
    page.route("**/media/*/**", lambda route: held.append(route))
    with page.expect_request("**/media/*/**"):
        clip.get_by_role("slider").press("ArrowLeft")
    expect(clip.get_by_role("img", name="step 1")).to_have_js_property("naturalWidth", 0)
    page.unroute("**/media/*/**")
    page.reload()
    expect(clip.get_by_role("img", name="step 1")).to_have_js_property("naturalWidth", 1)


def test_the_console_finds_text_far_into_a_line_and_parts_attempts(visit, run):
    show(run, "x" * 9000 + " needle " + "y" * 3000 + "\n")
    run.finish("failed")
    show(run.reopen(), "again\n")
    page = visit(f"{run.path}?tab=console")
    expect(page.get_by_role("log")).to_contain_text("── attempt 2 ──")
    page.get_by_label("Search all output").fill("needle")
    expect(page.get_by_role("log").locator("mark")).to_be_in_viewport()


def test_the_queue_is_in_starting_order_and_a_cancel_dialog_follows_its_job(visit, server, project):
    worker = Worker(server.api)
    jobs = [worker.submit(project, name=f"{project}-{n}", priority=900 + (n == 2)) for n in range(3)]
    page = visit("/queue")
    waiting = page.get_by_role("table", name="Waiting jobs").get_by_role("rowheader").filter(has_text=project)
    expect(waiting).to_have_text([f"{project}-{n}" for n in (2, 0, 1)])
    press(page, f"Cancel {project}-2")
    expect(page.get_by_role("dialog")).to_contain_text("It will not start")
    assert worker.take().id == jobs[2].id
    expect(page.get_by_role("dialog")).to_contain_text("The job is told to stop")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(waiting).to_have_count(2)
