"""The Histograms tab."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.histograms import send
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow

BELL = np.random.default_rng(0).normal(size=2000)
INKED_AT_THE_TOP = """canvas => {
    const row = canvas.getContext("2d").getImageData(0, 0, canvas.width, 1).data;
    return [...Array(canvas.width).keys()].filter(x => row[4 * x + 3] > 40).map(x => x / canvas.width);
}"""


def test_an_outlier_shows_with_its_bars_and_the_layers_say_what_is_wrong(visit, run):
    page = visit(f"{run.path}?tab=histograms")
    expect(page.get_by_text("run.watch(model)")).to_be_visible()
    send(run, "logits", {step: np.append(BELL, 500) if step == 750 else BELL for step in range(1000)})
    for layer, scales in {"sound": [1, 1], "deep": [1, 1e-9], "wild": [1, 1e5], "<b>bad</b>": [1, np.nan]}.items():
        send(run, f"gradients/{layer}", {100 * n: BELL * scales[n // 4] / 100 for n in range(6)})

    figure = page.get_by_role("figure", name="logits")
    canvas = figure.get_by_role("img", name="1,000 histograms by step")
    expect(canvas).to_have_attribute("width", str(canvas.evaluate("canvas => canvas.clientWidth")))
    inked = canvas.evaluate(INKED_AT_THE_TOP)
    assert len(inked) >= 2
    assert inked == pytest.approx([0.75] * len(inked), abs=0.01)
    expect(figure.locator(".heat-stray")).to_have_count(1)
    rows = page.get_by_role("table", name="Layers").locator("tbody tr")
    expect(rows).to_contain_text(["<b>bad</b>not finite first, at step 400", "wildexploding", "deepvanishing", "sound"])

    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 50)
    expect(figure.get_by_role("status")).to_contain_text("2,001 finite")
    expect(figure.get_by_role("status")).to_contain_text("Step 750")
    expect(figure.get_by_role("status").locator("path")).to_be_visible()
    assert_accessible(page)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 50)
    page.mouse.up()
    expect(canvas).to_have_count(0)
    page.get_by_role("button", name="Reset zoom").click()

    page.get_by_role("button", name="<b>bad</b>").click()
    expect(page.get_by_role("figure")).to_have_count(1)
    expect(page.get_by_role("figure")).to_contain_text("2 not finite")
    expect(page.get_by_role("figure")).to_have_attribute("aria-busy", "false")
    page.get_by_role("application").press("End")
    expect(page.get_by_role("figure").get_by_role("status")).to_contain_text("2,000 NaN")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
