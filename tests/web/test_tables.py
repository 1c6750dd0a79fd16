import numpy as np
import pytest
from playwright.sync_api import expect

import epochal
from tests.web.accessibility import assert_accessible

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.exhaustive
def test_tables_sort_filter_download_and_line_up(server, project, visit, isolated_client, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    rows = [{"id": n, "pred": "cat", "loss": n / 8} for n in range(120)]
    rows[0] |= {
        "pred": MARKUP,
        "loss": float("nan"),
        "seed": 2**63 + 1,
        "input": epochal.Image(np.eye(8), "a diagonal"),
        "heard": epochal.Audio(np.zeros(8000), sample_rate=8000),
        "seen": epochal.Video(np.zeros((2, 8, 8, 3))),
    }
    with epochal.init(project, name="first", strict=True) as first:
        first.log_table("predictions", rows, 1)
    with epochal.init(project, name="second", strict=True) as second:
        second.log_table("predictions", [*rows[:7:-1], rows[7] | {"pred": "=dog"}, *rows[:7]], 1)

    page = visit(f"/runs/{first.id}?tab=media")
    card = page.get_by_role("figure", name="predictions")
    top, status = card.locator("tbody tr").first.locator("td"), card.get_by_role("status")
    expect(top).to_contain_text(["0", "0", MARKUP, "NaN", "9223372036854775809", "a diagonal"])
    expect(card.get_by_role("img", name="a diagonal")).to_have_js_property("naturalWidth", 8)
    expect(card.locator("audio")).to_have_js_property("duration", 1)
    expect(card.locator("video")).to_have_js_property("videoWidth", 256)
    card.get_by_role("button", name="Last").click()
    expect(status).to_have_text("71\u2013120 of 120 rows")
    for direction in ("ascending", "descending"):
        card.get_by_role("button", name="loss").click()
        expect(card.get_by_role("columnheader", name="loss")).to_have_attribute("aria-sort", direction)
    expect(top).to_contain_text(["119", "119", "cat", "14.875"])
    box = card.get_by_label("Filter predictions")
    box.fill("los < 0.3")
    box.press("Enter")
    expect(card.get_by_role("alert")).to_contain_text("Did you mean 'loss'?")
    box.fill("loss < 0.3")
    box.press("Enter")
    expect(status).to_have_text("2 matching rows")
    page.reload()
    expect(status).to_have_text("2 matching rows")
    card.get_by_role("button", name="Download predictions").click()
    with page.expect_download() as download:
        card.get_by_role("link", name="CSV").click()
    lines = download.value.path().read_text("utf-8-sig").splitlines()
    assert [line.split(",")[:3] for line in lines[1:]] == [["2", '"cat"', "0.25"], ["1", '"cat"', "0.125"]]

    page.goto(f"{server.url}/projects/{project}/compare")
    card.get_by_label("Line up by").select_option(label="id")
    card.get_by_label("Differing in").select_option(label="pred")
    expect(status).to_have_text("1 matching row")
    assert top.first.inner_text() == "7"
    assert set(top.all_inner_texts()[1:3]) == {"cat", "=dog"}
    expect(card.locator("td.differs")).to_have_count(1)
    assert_accessible(page)
