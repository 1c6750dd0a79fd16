"""Charts against any series, a project's own sections, and summary values."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, ok
from tests.web.accessibility import assert_accessible
from tests.web.test_charts import chart, drawn, readout, saved

pytestmark = pytest.mark.slow


def describe(run, **body):
    ok(run.api.patch(f"{run.path}/description", json=body))


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def choose(page, menu, *path):
    """By the keyboard alone."""
    page.get_by_role("button", name=menu, exact=True).press("Enter")
    for words in path:
        page.locator(".menu:popover-open").get_by_text(words, exact=True).press("Enter")


def shows(page, *titles):
    expect(page.locator(".chart-section strong, .chart-grid h3")).to_have_text(list(titles))


@pytest.fixture
def runs(server, project):
    old = Run.start(server.api, project, name="old")
    old.log("train/loss", range(4), [4, 3, 2, 1])
    new = Run.start(server.api, project, name="new")
    new.log("train/loss", range(6), [1, 99, 2, 1, 1, 1])
    new.log("val/loss", [2, 5], [3, 2])
    new.log("epoch", range(6), [0, 0, 0, 1, 1, 1])
    new.log("lr", range(1, 6), [1, 3, 5, 4, 2])
    definitions = {"val/*": {"x": "epoch", "summary": "min"}, "lr": {"hidden": True, "summary": "none"}}
    describe(new, definitions=definitions, summary={"test": {"acc": 0.75}})
    for run in (old, new):
        run.finish()
    return old, new


@pytest.mark.exhaustive
def test_a_project_is_charted_against_its_own_series_in_its_own_sections(visit, server, project, runs):
    page = visit(f"/projects/{project}")
    headings = page.get_by_role("table", name="Runs").locator("th")
    expect(headings).to_contain_text(["summarytest.acc", "minval/loss", "lasttrain/loss", "lastepoch"])
    expect(page.get_by_role("row", name="new")).to_contain_text("0.752")
    press(page, "Charts")
    shows(page, "train", "train/loss", "val", "val/loss", "metrics", "epoch")
    drawn(page, "train/loss", "10 points by step")
    drawn(page, "val/loss", "2 points by epoch").press("+")
    expect(page).to_have_url(re.compile("otherzoom"))
    drawn(page, "train/loss", "10 points by step")

    choose(page, "x: as defined ▾", "epoch")
    drawn(page, "train/loss", "6 points by epoch").press("Home")
    expect(readout(page, "train/loss")).to_have_text("epoch 0 · from step 034min 1, max 99")
    expect(chart(page, "train/loss")).to_contain_text("1 run without epoch")
    choose(page, "Options of train/loss", "Axis for this chart", "lr")
    drawn(page, "train/loss", "5 points by lr")
    expect(chart(page, "train/loss")).to_contain_text("1 point without lr · lr rises and falls")

    choose(page, "Arrange", "Add a section…")
    page.keyboard.type("<b>Key</b>\n")
    choose(page, "Options of val/loss", "Move to a section", "<b>Key</b>")
    expect(page.get_by_role("button", name="Options of val/loss")).to_be_focused()
    choose(page, "Arrange the section <b>Key</b>", "Add a chart…")
    page.keyboard.type("*/loss")
    expect(page.get_by_role("dialog")).to_contain_text("It matches train/loss, val/loss.")
    press(page, "Add")
    choose(page, "Options of */loss", "Move earlier")
    choose(page, "Arrange the section metrics", "Move up")
    choose(page, "Options of epoch", "Hide")
    choose(page, "2 hidden", "Show lr")
    shows(page, "<b>Key</b>", "*/loss", "val/loss", "metrics", "lr", "train", "train/loss")
    drawn(page, "*/loss", "8 points by epoch")
    rows = list(csv.DictReader(io.StringIO(saved(page, "*/loss", "CSV").decode("utf-8-sig"))))
    assert [(row["name"], row["axis"], row["x"]) for row in rows[-2:]] == [
        ("val/loss", "metric:epoch", x) for x in "01"
    ]
    assert_accessible(page)

    press(page, "Save…")
    page.get_by_label("Open the project and its runs in it").check()
    page.get_by_role("dialog").get_by_label("Name").press_sequentially("team\n")
    expect(page.get_by_role("button", name="View: team", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Save…")).to_be_hidden()

    newest = Run.start(server.api, project, name="newest")
    newest.log("test/loss", [0, 1], [5, 6])
    newest.finish()
    page.goto(f"{server.url}{runs[0].path}")
    shows(page, "<b>Key</b>", "*/loss", "train", "train/loss")
    expect(chart(page, "*/loss")).to_contain_text("no epoch, so by step")
    page.set_viewport_size({"width": 1440, "height": 1400})
    page.goto(f"{server.url}/projects/{project}")
    shows(page, "<b>Key</b>", "*/loss", "val/loss", "metrics", "lr", "train", "train/loss", "test", "test/loss")
    drawn(page, "train/loss", "by lr")


@pytest.mark.exhaustive
def test_changes_wait_in_the_browser_and_can_be_undone(visit, runs):
    page = visit(runs[1].path)
    page.set_viewport_size({"width": 1440, "height": 1400})
    expect(page.get_by_role("region", name="Summary", exact=True)).to_contain_text("val/loss2test.acc0.75")
    chart(page, "epoch").get_by_role("heading").drag_to(chart(page, "train/loss"))
    shows(page, "train", "epoch", "train/loss", "val", "val/loss")
    chart(page, "epoch").get_by_role("heading").drag_to(chart(page, "train/loss"))
    choose(page, "Arrange the section train", "Rename…")
    page.get_by_role("textbox", name="Name").fill("Fit")
    page.keyboard.press("Enter")
    choose(page, "Arrange the section val", "Hide the section")
    page.reload()
    shows(page, "Fit", "train/loss", "epoch")
    choose(page, "2 hidden", "Show the section val")

    choose(page, "Arrange", "Add a section…")
    page.keyboard.type("Folded\n")
    page.get_by_role("button", name="Folded empty").click()
    choose(page, "Options of val/loss", "Move to a section", "Folded")
    shows(page, "Folded", "Fit", "train/loss", "epoch")
    expect(page.get_by_role("button", name="Arrange the section Folded")).to_be_focused()
    choose(page, "Arrange the section Folded", "Remove, and put its charts back")
    shows(page, "Fit", "train/loss", "epoch", "val", "val/loss")
    choose(page, "Arrange", "Discard the changes")
    shows(page, "train", "train/loss", "val", "val/loss", "metrics", "epoch")


@pytest.mark.exhaustive
def test_the_focus_follows_a_chart_that_is_moved_far(visit, run):
    series = {f"layer/{n}": {"values": [0, n]} for n in range(200)} | {"z/last": {"values": [0, 1]}}
    ok(run.api.post(f"{run.path}/scalars", json={"series": series}))
    page = visit(run.path)
    choose(page, "Options of layer/0", "Move to a section", "z")
    expect(page.get_by_role("button", name="Options of layer/0")).to_be_focused()
    expect(chart(page, "z/last")).to_be_in_viewport()
