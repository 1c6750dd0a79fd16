"""Signing in, the pages around a run, and how they are served."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.processes import Server
from tests.support.rest import Run, ok

pytestmark = pytest.mark.slow


def test_a_link_signs_in_and_leaves_the_address(visit, server, run):
    page = visit("/")
    expect(page.get_by_role("link", name=run.project)).to_be_visible()
    assert page.url == f"{server.url}/"
    loaded = page.evaluate("performance.getEntriesByType('resource').filter(r => r.name.includes('/assets/'))")
    assert 0 < sum(resource["encodedBodySize"] for resource in loaded) < 200_000

    page.get_by_role("button", name="Menu of").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.request.get(f"{server.url}/api/v1/auth/me").status == 401


def test_a_wrong_token_is_explained_and_the_right_one_opens_the_page_asked_for(visit, server, run):
    page = visit(run.path, signed_in=False)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("token")
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="baseline")).to_be_visible()

    page.goto(f"{server.url}/runs/missing")
    expect(page.get_by_role("alert")).to_contain_text("missing")


@pytest.mark.exhaustive
def test_the_api_reference_renders(visit):
    page = visit("/docs", signed_in=False)
    page.get_by_placeholder("Filter by tag").fill("jobs")
    page.get_by_text("Submit Job", exact=True).click()
    expect(page.get_by_role("button", name="Try it out")).to_be_visible()


def test_under_a_root_path_it_shows_warnings_and_recovers_from_a_restart(visit, tmp_path):
    with Server(tmp_path, "--root-path", "/tools/track", EPOCHAL_LOW_SPACE_BYTES=2**60) as server:
        run = Run.start(server.api, "p", name="baseline")
        run.log("loss", [1], [2.0])
        page = visit("/projects/p", server=server)
        expect(page.get_by_text("running low on space")).to_be_visible()
        page.get_by_role("link", name="baseline").click()
        expect(page.get_by_text("logged once")).to_be_visible()
        assert page.url == f"{server.url}{run.path}"

        # This is how a request arrives from a proxy that strips the prefix.
        script = page.evaluate("document.scripts[0].src")
        assert httpx.get(script.replace("/tools/track", "")).status_code == 200
        assert httpx.get(f"{server.url}/openapi.json").json()["servers"] == [{"url": "/tools/track"}]

        server.kill()
        expect(page.get_by_text("reconnecting")).to_be_visible()
        run.api = server.start().api
        run.log("loss", [2], [1.0])
        expect(page.get_by_role("img", name="2 points by step")).to_be_visible()
        expect(page.get_by_text("reconnecting")).to_be_hidden()


def test_the_links_that_mlflows_client_prints_lead_to_the_run_and_the_project(visit, server, project):
    def call(path, **body):
        return ok(server.api.post(f"{server.url}/api/2.0/mlflow/{path}", json=body))

    experiment = call("experiments/create", name=f"/team/{project}")["experiment_id"]
    run_id = call("runs/create", experiment_id=experiment, run_name="from-mlflow")["run"]["info"]["run_id"]
    page = visit("/queue")
    expect(page.get_by_role("button", name="Menu of")).to_be_visible()
    page.goto(f"{server.url}/#/experiments/{experiment}/runs/{run_id}")
    expect(page.get_by_role("heading", name="from-mlflow")).to_be_visible()
    page.goto(f"{server.url}/#/experiments/{experiment}")
    expect(page).to_have_url(f"{server.url}/projects/team-{project}")
