"""Approving a login, the People and Members pages, and what each role is offered."""

import pytest
from playwright.sync_api import expect

from tests.support.people import colleague
from tests.support.rest import Run, ok, refused, unique
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def sign_in(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


@pytest.mark.exhaustive
def test_an_admin_adds_a_member_and_disables_them_with_their_jobs(visit, server, run):
    name, token = colleague(server.api)
    page = visit(f"/projects/{run.project}/members")
    button(page, "Add a member").click()
    page.get_by_label("User", exact=True).fill(name)
    button(page, "Add").click()
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("member")
    with server.http(token) as own:
        request = {"project": run.project, "command": ["x"], "queue": unique(), "name": "long-one"}
        job = Run(server.api, ok(own.post("/jobs", json=request)))

        page.get_by_role("button", name="Menu of").click()
        page.get_by_role("link", name="People").click()
        button(page, f"Disable {name}").click()
        expect(page.get_by_role("dialog")).to_contain_text("long-one")
        page.get_by_label("Also stop their 1 job").check()
        button(page, "Disable").click()
        expect(button(page, f"Enable {name}")).to_be_visible()
        refused(own.get("/auth/me"), 401)
    assert job.view()["status"] == "cancelled"


@pytest.mark.exhaustive
def test_a_login_is_approved_after_signing_in_or_is_typed_and_denied(visit, server):
    name, token = colleague(server.api)
    first, second = (ok(server.api.post("/auth/logins", json={"host": host})) for host in ("<b>gpu-7", "other"))

    def state(login):
        return ok(server.api.post("/auth/logins/poll", json={"device_code": login["device_code"]}))["state"]

    page = visit(first["url"].removeprefix(server.url), signed_in=False)
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    page.goto(f"{server.url}/login")  # As a provider sends it back.
    sign_in(page, token)
    for fact in ("<b>gpu-7", "127.0.0.1", first["user_code"], name):
        expect(page.get_by_role("main")).to_contain_text(fact)
    assert_accessible(page)
    assert state(first) == "pending"
    button(page, "Approve").click()
    expect(page.get_by_role("heading", name="is logged in")).to_be_visible()
    assert state(first) == "approved"

    page.reload()
    page.get_by_label("Code").fill("AAAA-AAAA")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Code").fill(second["user_code"].lower())
    page.keyboard.press("Enter")
    button(page, "Deny").click()
    expect(page.get_by_role("heading", name="denied")).to_be_visible()
    assert state(second) == "denied"

    page.get_by_role("link", name="Projects").click()
    expect(page.get_by_text(f"epochal member add {name}")).to_be_visible()
    expect(button(page, "Submit a job")).to_have_count(0)
    page.get_by_role("button", name="Menu of").click()
    expect(page.get_by_role("link", name="Tokens")).to_be_visible()
    expect(page.get_by_role("link", name="People")).to_have_count(0)


@pytest.mark.exhaustive
def test_each_project_offers_only_what_the_role_there_allows(visit, server):
    runs = {role: Run.start(server.api, unique(role)) for role in ("viewer", "member", "admin")}
    _, token = colleague(server.api, **{run.project: role for role, run in runs.items()})
    page = visit("/", signed_in=False)
    sign_in(page, token)
    expect(button(page, "Submit a job")).to_be_visible()
    for role, run in runs.items():
        for path, shown, offered in [
            (run.path, "Notes", {"Fork": role != "viewer", "Cancel run": role == "admin"}),
            (f"/projects/{run.project}", "Runs", {"Submit a job": role != "viewer"}),
            (f"/projects/{run.project}/members", "Members", {"Add a member": role == "admin"}),
        ]:
            page.goto(server.url + path)
            expect(page.get_by_role("heading", name=shown, exact=True)).to_be_visible()
            assert {label: button(page, label).is_visible() for label in offered} == offered, (role, path)
    assert_accessible(page)


@pytest.mark.exhaustive
def test_rights_and_roles_are_changed_and_a_project_with_no_admin_says_so(visit, server, run):
    name, token = colleague(server.api, **{run.project: "member"})
    page = visit(f"/projects/{run.project}/members")
    button(page, f"Change role of {name}").click()
    page.get_by_label("Role", exact=True).select_option("viewer")
    button(page, "Save").click()
    button(page, "Remove admin").click()
    button(page, "Remove").click()
    expect(page.get_by_text("no admin of its own")).to_be_visible()
    page.goto(f"{server.url}/people")
    button(page, f"Edit {name}").click()
    page.get_by_label("Role in every project").select_option("viewer")
    assert_accessible(page)
    button(page, "Save").click()
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("viewer everywhere")
    with server.http(token) as own:
        me = ok(own.get("/auth/me"))
    assert (me["everywhere"], me["rights"]) == (["read"], {run.project: ["read"]})
