"""Figures that no zoom, order or limit changes."""

import csv
import io

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.rest import Run
from tests.web.test_charts import chart, drawn, readout, saved
from tests.web.test_project_page import names

pytestmark = pytest.mark.slow


def charted(page):
    return page.get_by_label("Charted lines").get_by_role("listitem")


def means(page, name):
    """Each averaged line's mean by x, from the chart's CSV."""
    drawn(page, name)
    found = {}
    for row in csv.DictReader(io.StringIO(saved(page, name, "CSV").decode("utf-8-sig"))):
        if not row["run"]:
            found.setdefault(row["line"], {})[float(row["x"])] = float(row["mean"])
    return found


@pytest.mark.exhaustive
def test_groups_are_whole_under_any_order_and_limit_and_their_keys_can_be_chosen(visit, server, project):
    for lr in range(1, 7):
        for seed in range(3):
            config = {"lr": lr, "seed": seed, "output_dir": f"out/{lr}-{seed}"}
            Run.start(server.api, project, config=config | {"big": lr > 3}).log("acc", [1, 2], [0, lr + 10 * seed])
    page = visit(f"/projects/{project}?group=seed&top=2&sort=-last(%22acc%22)")
    expect(charted(page)).to_have_text(["big=true, lr=6 (3)", "big=true, lr=5 (3)"])
    assert list(means(page, "acc").values()) == [{1: 0, 2: 16}, {1: 0, 2: 15}]
    for _ in range(2):
        page.get_by_role("button", name="last acc").click()
    expect(charted(page)).to_have_text(["big=false, lr=1 (3)", "big=false, lr=2 (3)"])
    page.get_by_label("Grouping").select_option("config:big")
    expect(charted(page)).to_have_text(["big=false (9)", "big=true (9)"])
    page.get_by_label("Grouping").select_option("config:output_dir")
    expect(page.get_by_text("No runs are averaged")).to_be_visible()


def test_averages_agree_with_numpy_at_any_zoom(visit, server, project):
    """Seeds log at steps of their own, end early and go NaN. A run counts wherever its line is drawn."""
    random, logged = np.random.default_rng(0), {}
    for group in range(8):
        for seed in range(random.integers(2, 5)):
            steps = np.sort(random.choice(random.integers(20, 120), random.integers(2, 15), replace=False))
            values = np.where(random.random(len(steps)) < 0.15, np.nan, random.normal(size=len(steps)))
            run = Run.start(server.api, project, group=f"g{group}", config={"seed": seed})
            run.log("loss", steps.tolist(), ["NaN" if np.isnan(value) else value for value in values])
            logged.setdefault(f"g{group}", []).append((steps, values))

    def height(x, steps, values):
        return values[steps == x][0] if x in steps else np.interp(x, steps, values, left=np.nan, right=np.nan)

    page = visit("/queue")
    expect(page.get_by_role("button", name="Menu of")).to_be_visible()
    for low, high in ((0, 120), (10, 45), (31, 33)):
        page.goto(f"{server.url}/projects/{project}?group=group&zoom={low}_{high}")
        found = {line.split()[0]: points for line, points in means(page, "loss").items()}
        for group, runs in logged.items():
            heights = {x: np.array([height(x, *run) for run in runs]) for x in range(low, high + 1)}
            expected = {x: np.nanmean(ys) for x, ys in heights.items() if np.isfinite(ys).any()}
            points = found.get(group, {})
            assert set(points) >= {x for steps, _ in runs for x in steps} & set(expected)
            np.testing.assert_allclose(list(points.values()), [expected[x] for x in points], atol=1e-12)


def test_a_zoom_between_points_keeps_the_line_and_the_mean(visit, server, project):
    for value, steps in ((1, range(0, 1001, 10)), (2, range(0, 1001, 50)), (6, [0, 1000])):
        run = Run.start(server.api, project, config={"seed": value})
        run.log("loss", steps, [value] * len(steps))
    page = visit(f"/projects/{project}?group=seed&zoom=410_440")
    [points] = means(page, "loss").values()
    assert points == dict.fromkeys([410, 420, 430, 440], 3)
    page.goto(f"{server.url}{run.path}?zoom=410_440")
    drawn(page, "loss")
    expect(page.get_by_text("No points in this range")).to_have_count(0)


def test_smoothed_values_and_bars_ignore_the_zoom(visit, server, project):
    for value, step in ((1, 100), (2, 500), (6, 900)):
        run = Run.start(server.api, project, config={"seed": value})
        run.log("final", [step], [value])
    run.log("loss", range(191), [0] * 100 + [10] * 91)
    page = visit(f"/projects/{project}?group=seed&smooth=80&zoom=0_190")
    expect(page.get_by_role("button", name="Menu of")).to_be_visible()
    for zoom in ("0_190", "85_105"):
        page.goto(f"{server.url}/projects/{project}?group=seed&smooth=80&zoom={zoom}")
        expect(chart(page, "final").locator(".track + span")).to_have_text("3")
        drawn(page, "loss").press("ArrowRight")
        expect(readout(page, "loss")).to_contain_text("step 96")
        expect(readout(page, "loss").locator("strong")).to_have_text("3.122")


def test_the_best_end_of_a_metric_is_known_or_asked_for(visit, server, project):
    for name, score in (("small", 0.1), ("large", 0.9)):
        run = Run.start(server.api, project, name=name)
        run.log("val_mae", [1], [score])
        run.log("zeta", [1], [score])
        run.save(1, {"val_mae": score, "zeta": score})
    page = visit(f"/projects/{project}/compare?metric=val_mae")
    board = page.get_by_role("table", name="Leaderboard").get_by_role("rowheader")
    expect(board).to_have_text(["small", "large"])
    page.goto(f"{server.url}/projects/{project}/compare?metric=zeta")
    expect(page.get_by_text("Is the best zeta the highest or the lowest?")).to_be_visible()
    expect(page.get_by_role("link", name="Download")).to_have_count(0)
    page.get_by_label("Best is").select_option("highest")
    expect(board).to_have_text(["large", "small"])


def test_numbers_are_exact_and_every_default_column_is_in_view(visit, server, project):
    for number in (25, 26):
        run = Run.start(server.api, project, name=f"run-{number}", config={"seed": 2**63 - number, "lr": number})
        run.log("acc", [1], [0.99995])
    page = visit(f"/projects/{project}")
    for number in (25, 26):
        row = page.get_by_role("row", name=f"run-{number}")
        expect(row).to_contain_text(str(2**63 - number))
        expect(row).to_contain_text("0.99995")
    expect(page.get_by_role("columnheader", name="Duration")).to_be_in_viewport(ratio=1)

    box = page.get_by_role("combobox", name="Filter")
    box.fill(f"config.seed == {2**63 - 26}")
    box.press("Enter")
    expect(names(page)).to_have_text(["run-26"])
    page.go_back()
    expect(names(page)).to_have_count(2)
