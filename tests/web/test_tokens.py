import pytest
from playwright.sync_api import expect

from tests.support.rest import new_token, ok, refused
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow


def test_a_token_is_made_shown_once_and_revoked(visit, server, project):
    page = visit("/")
    page.get_by_role("button", name="Menu of").click()
    page.get_by_role("link", name="Tokens").click()
    page.get_by_role("button", name="New token").click()
    page.get_by_label("User", exact=True).fill(f"<b>{project}")
    page.get_by_role("checkbox", name="submit").check()
    page.get_by_label("Projects", exact=True).last.fill(f"{project}\nsecond, third")
    assert_accessible(page)
    page.get_by_role("button", name="Make token").click()
    secret = page.get_by_role("region", name="New token").locator("pre").first.inner_text()
    row = page.get_by_role("row").filter(has_text=f"<b>{project}")
    expect(row).to_contain_text("submit")
    assert_accessible(page)

    with server.http(secret) as client:
        identity = ok(client.get("/auth/me"))
        assert (identity["scopes"], identity["projects"]) == (["log", "read", "submit"], [project, "second", "third"])
        page.reload()
        row.get_by_role("button", name="Revoke").click()
        assert secret not in page.content()
        page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
        expect(row).to_have_count(0)
        refused(client.get("/auth/me"), 401)

    page.get_by_role("button", name="Menu of").click()
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token", exact=True).fill(new_token(server.api, project, "read"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("button", name="New token").click()
    expect(page.get_by_role("checkbox")).to_have_count(1)
    expect(page.get_by_label("User")).to_have_count(0)
    page.get_by_role("button", name="Close").click()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("button", name="Revoke").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
