"""A run's timeline, and the Usage page."""

import time

import pytest
from playwright.sync_api import expect

from tests.server.runs.test_usage import HOUR, iso, stall
from tests.support.rest import Run
from tests.web.accessibility import assert_accessible
from tests.web.test_charts import drawn, readout

pytestmark = pytest.mark.slow


def test_a_stall_is_told_with_its_place_and_cost_and_counted_in_usage(visit, server, project):
    began = time.time() - 10 * HOUR
    run = Run.start(server.api, project, created=iso(began))
    run.log("loss", range(11), [5] * 11)
    run.save(10, saved=iso(began + 5 * HOUR))
    stall(run, began + 8 * HOUR, HOUR)
    run.finish("interrupted", cause="stalled")
    run = run.reopen().restore()
    run.log("loss", range(11, 21), [4] * 10)
    run.finish()

    page = visit(run.path)
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text("Rank 1 was at t.py:9")
    expect(timeline).to_contain_text("resumed from step 10.Cost 5h 00m 2h 00m redone, 3h 00m stalled")
    timeline.get_by_text("Stacks").click()
    expect(timeline.get_by_text("t.py:9 in load_batch")).to_be_visible()
    expect(timeline.get_by_text("t.py:9 in all_reduce")).to_be_hidden()
    drawn(page, "loss", "21 points").press("ArrowDown")
    expect(readout(page, "loss")).to_contain_text("stalled")
    assert_accessible(page)

    page.goto(f"{server.url}/usage?by=project")
    expect(page.get_by_role("row", name=project)).to_contain_text("10.00")
    assert_accessible(page)
