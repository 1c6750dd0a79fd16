import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, ok
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow


def test_the_log_is_filtered_and_downloaded(visit, server, project):
    run = Run.start(server.api, project, name="<b>one</b>")
    Run.start(server.api, project, name="two")
    ok(server.api.patch(run.path, json={"name": "best"}))
    page = visit(f"/audit?project={project}")
    rows = page.get_by_role("table", name="Audit log").locator("tbody tr")
    expect(rows).to_have_count(4)
    expect(rows.first).to_contain_text(f"edited run <b>one</b> ({run.id}) name: <b>one</b> → best")
    assert_accessible(page)
    rows.first.get_by_title("Only this target").click()
    expect(rows).to_have_count(2)
    page.get_by_label("Action").select_option(label="started run")
    expect(rows).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2
    page.get_by_label("To", exact=True).fill("2001-01-01")
    expect(page.get_by_text("No entry matches.")).to_be_visible()
