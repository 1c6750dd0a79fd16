import csv
import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.rest import Run, ok
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow

QUERY = "**/charts/query"


def chart(page, name):
    return page.get_by_role("figure", name=name, exact=True)


def drawn(page, name, label=""):
    """The chart's plot, once it shows what the label says and takes input."""
    expect(chart(page, name).get_by_role("img", name=label).locator("canvas")).to_be_visible()
    expect(chart(page, name).locator(".plot-cursor")).to_be_attached()
    return chart(page, name).get_by_role("application")


def readout(page, name):
    return chart(page, name).locator(".readout")


def log(run, series):
    ok(run.api.post(f"{run.path}/scalars", json={"attempt": run.attempt, "series": series}))


def saved(page, name, kind):
    chart(page, name).get_by_role("button", name="Options").click()
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Save as {kind}").click()
    return download.value.path().read_bytes()


def test_odd_names_and_values_are_charted(visit, run):
    series = {
        "<b>x": [1.0, "NaN", "Infinity", 2.0, "-Infinity"],
        "..": ["NaN", "NaN"],
        "huber[δ=1.3]": [1.7e308, -1.7e308],
        "__proto__": [5e-324, 0.0],
        "flat": [1e11, 1e11 + 1e-4],
    }
    log(run, {name: {"values": values} for name, values in series.items()})
    run.log("far", [2**53 - 1], [1.0])
    run.log("far pair", [2**53 - 2, 2**53 - 1], [1.0, 2.0])
    page = visit(f"{run.path}?zoom=9_nonsense&smooth=-1&x=nothing&chart=missing")
    for name, values in series.items():
        expect(chart(page, name).get_by_role("heading")).to_have_text(name)
        drawn(page, name, f"{len(values)} points by step")
    expect(chart(page, "far")).to_contain_text("at step 9,007,199,254,740,991")
    drawn(page, "far pair")
    expect(chart(page, "<b>x").locator("figcaption")).to_contain_text("3 not finite-∞")
    expect(chart(page, "..").locator("figcaption")).to_contain_text("2 not finiteNaN")
    expect(page.locator("main b")).to_have_count(0)

    page.get_by_label("Log scale", exact=True).check()
    page.get_by_label("Smoothing").fill("100")
    expect(chart(page, "huber[δ=1.3]")).to_contain_text("without values ≤ 0")
    page.get_by_role("button", name="x: step").click()
    page.get_by_role("button", name="huber[δ=1.3]", exact=True).click()
    drawn(page, "flat", "2 points by huber[δ=1.3]")
    drawn(page, "__proto__", "2 points by huber[δ=1.3]")


def test_zooming_refines_a_spike_down_to_its_step(visit, run):
    values = np.ones(10_001)
    values[5000] = 99
    run.log("loss", range(10_001), values.tolist())
    run.log("other", [0, 5000, 10_000], [1, 22, 3])
    page = visit(f"{run.path}?smooth=100")
    plot = drawn(page, "loss", "10,001 points")
    drawn(page, "other")
    plot.press("ArrowDown")
    expect(readout(page, "loss")).to_contain_text(re.compile(r"steps 4,992\u20135,023.*min 1, max 99"))
    expect(readout(page, "other")).to_have_text("step 5,00022")

    box = plot.locator(".plot-cursor").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.45, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.55, box["y"] + 50)
    with page.expect_request(QUERY) as refetch:
        page.mouse.up()
    asked = refetch.value.post_data_json
    assert 4450 < asked["from"] < 4550 < 5450 < asked["to"] < 5550
    drawn(page, "loss", f"{asked['to'] - asked['from'] + 1:,} points")
    page.mouse.move(0, 0)

    page.reload()
    plot = drawn(page, "loss", f"{asked['to'] - asked['from'] + 1:,} points")
    plot.press("+")
    plot.press("+")
    drawn(page, "loss", re.compile(r"^2\d\d points"))
    plot.press("ArrowRight")
    expect(readout(page, "loss")).to_contain_text(re.compile(r"^step [45],\d\d\d.*logged"))
    plot.press("0")
    drawn(page, "loss", "10,001 points")
    assert "zoom" not in page.url


def test_smoothing_leaves_a_straight_line_straight_across_gaps(visit, run):
    steps = [*range(100), *range(150, 1000, 50)]
    run.log("ramp", steps, [10 + step for step in steps])
    run.log("zigzag", range(401), [step % 2 for step in range(401)])
    page = visit(f"{run.path}?smooth=100")
    drawn(page, "ramp").press("Home")
    expect(readout(page, "ramp").locator("strong")).to_have_text("10")
    for _ in range(5):
        page.keyboard.press("Shift+ArrowRight")
    expect(readout(page, "ramp")).to_have_text("step 150160logged 160")
    drawn(page, "zigzag").press("ArrowRight")
    expect(readout(page, "zigzag")).to_have_text(re.compile(r"step 201(0\.5|0\.49)\d*logged 1"))


def test_a_resumed_run_shows_its_marks_and_on_request_its_tail(visit, run):
    run.log("loss", range(11), [5] * 11)
    run.save(10)
    run.log("loss", range(11, 31), [77] * 20)
    run.reopen().restore().log("loss", range(11, 21), [4] * 10)
    log(run.reopen(), {"system/process_memory_bytes": {"values": [2**30, 3 * 2**29], "times": [0, 3600]}})
    page = visit(run.path, timezone_id="Asia/Kolkata")
    drawn(page, "loss", "21 points").press("ArrowDown")
    expect(readout(page, "loss")).to_contain_text("Attempt 2 resumed from step 10Checkpoint at step 10")

    drawn(page, "system/process_memory_bytes", "by wall time").press("End")
    expect(readout(page, "system/process_memory_bytes")).to_contain_text(re.compile(r"6:30:00\sAM1\.5 GiB"))
    page.get_by_role("button", name="system 1").click()
    expect(chart(page, "system/process_memory_bytes")).to_be_hidden()

    page.get_by_label("Superseded").check()
    page.get_by_role("button", name="Enlarge loss").click()
    page.reload()
    dialog = page.get_by_role("dialog", name="loss")
    drawn(dialog, "loss").press("End")
    expect(readout(dialog, "loss")).to_contain_text("step 30baseline, attempt 1 (superseded)77")
    assert_accessible(page)
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    expect(page.get_by_role("button", name="system 1")).to_have_attribute("aria-expanded", "false")


def test_seeds_with_different_steps_and_lengths_are_averaged(visit, server, project):
    for seed, (steps, offset) in enumerate([([0, 10, 20], 0), ([0, 4, 40], 100)]):
        run = Run.start(server.api, project, config={"seed": seed})
        run.log("loss", steps, [offset + step for step in steps])
        run.log("score", [steps[-1]], [seed + 1])
    page = visit(f"/projects/{project}?group=seed")
    plot = drawn(page, "loss", "6 points")
    plot.press("Home")
    plot.press("ArrowRight")
    expect(readout(page, "loss")).to_have_text("step 4542 of 2 runs, 4 to 104")
    plot.press("End")
    expect(readout(page, "loss")).to_have_text("step 401401 of 2 runs, 140 to 140")
    expect(chart(page, "score").get_by_role("listitem")).to_contain_text("1.5")
    assert_accessible(page)


def test_a_chart_is_saved_as_csv_and_png(visit, server, project):
    run = Run.start(server.api, project, name='@a "b", c')
    values = [-1.5, "NaN", *[0] * 1500, 50, *[0] * 1497]
    run.log("=1+1", range(3000), values)
    page = visit(f"{run.path}?smooth=100")
    drawn(page, "=1+1")
    rows = list(csv.DictReader(io.StringIO(saved(page, "=1+1", "CSV").decode("utf-8-sig"))))
    assert {(row["line"], row["name"]) for row in rows} == {('\'@a "b", c', "'=1+1")}
    assert [(row["step"], row["mean"]) for row in rows] == [(str(n), str(value)) for n, value in enumerate(values)]

    pixels = np.asarray(Image.open(io.BytesIO(saved(page, "=1+1", "PNG"))).convert("RGB")).astype(int)
    blue = pixels[..., 2] - pixels[..., 0] > 60
    assert (pixels[:40] < 100).any(), "no title"
    assert blue[-30:].any(), "no legend"
    spike = np.flatnonzero(blue[150])
    assert len(spike) and (abs(spike - 615) < 15).all()


def test_of_many_charts_only_the_visible_are_fetched_a_few_at_a_time(visit, run):
    log(run, {f"layer/{n}": {"values": [0, n]} for n in range(300)})
    page = visit("/queue")
    expect(page.get_by_role("button", name="Menu of")).to_be_visible()
    held, asked = [], []
    page.route(QUERY, lambda route: held.append(route))
    page.on("request", lambda r: r.url.endswith("/charts/query") and asked.extend(r.post_data_json["names"]))
    page.goto(page.url.replace("/queue", run.path))
    expect(chart(page, "layer/5")).to_be_visible()
    run.log("layer/0", [2], [0.125])
    expect(chart(page, "layer/0")).to_contain_text("0.125")
    assert asked == ["layer/0", "layer/1", "layer/2"]

    page.get_by_role("searchbox", name="Find among 300 metrics").fill("R/299")
    expect(chart(page, "layer/0")).to_be_hidden()
    with page.expect_request(QUERY):
        held[0].continue_()
    assert asked[3:] == ["layer/299"]
    page.unroute(QUERY)
    drawn(page, "layer/299", "2 points")

    page.route(QUERY, lambda route: route.abort("connectionrefused"), times=1)
    run.log("layer/299", [2], [1])
    drawn(page, "layer/299", "3 points")
    assert asked[3:] == ["layer/299"] * 3, "the first answer, the refused update and its retry"
