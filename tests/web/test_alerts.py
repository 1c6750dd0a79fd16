import pytest
from playwright.sync_api import expect

from epochal.protocol.alerts import OWN_DEFAULTS
from tests.support.receiver import Receiver
from tests.support.rest import ok
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow


def test_alerts_are_added_tested_and_deleted(visit, server, project):
    page = visit("/alerts")
    page.get_by_role("button", name="New alerts").click()
    page.get_by_label("Send to").fill("ann@example.org")
    page.get_by_role("button", name="Add").click()
    expect(page.get_by_role("dialog")).to_contain_text("EPOCHAL_SMTP_URL")
    with Receiver() as receiver:
        page.get_by_label("Send to").fill(receiver.url)
        page.get_by_label("Project", exact=True).fill(project)
        page.get_by_role("checkbox", name="run.restarted").check()
        page.get_by_role("button", name="Add").click()
        secret = page.get_by_role("region", name="Signing secret").locator("pre").inner_text()
        row = page.get_by_role("row").filter(has_text=project)
        row.get_by_role("button", name="Test").click()
        expect(page.get_by_text("was accepted")).to_be_visible()
        assert receiver.received[0].is_signed_by(secret)
    (made,) = [hook for hook in ok(server.api.get("/webhooks"))["items"] if hook["project"] == project]
    assert made["owner"] == "admin" and set(made["events"]) == {*OWN_DEFAULTS, "run.restarted"}
    row.get_by_role("button", name="History").click()
    expect(page.get_by_role("region", name="History")).to_contain_text("no alerts")
    assert_accessible(page)
    row.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(row).to_have_count(0)
