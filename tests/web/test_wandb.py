"""A typical W&B script with only its import changed: what it records, and what the dashboard shows of that."""

import uuid

import pytest
from playwright.sync_api import expect

import epochal
from tests.support.wandb import read_epochal, read_real, run_script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ported(server, tmp_path_factory):
    name = f"ported-{uuid.uuid4().hex[:8]}"
    output = run_script("wandb_typical.py", tmp_path_factory.mktemp("ours"), name, server=server)
    with epochal.Client(server.url, server.token) as client:
        yield client.run(name), output


def test_it_records_the_history_summary_and_config_that_the_real_client_does(ported, tmp_path):
    run, output = ported
    assert "Run baseline is at step 100." in run_script("wandb_typical.py", tmp_path, run.id)
    assert "Run baseline is at step 100." in output
    real, ours = read_real(tmp_path, run.id), read_epochal(run)

    assert len(real.numbers["train.loss"]) == 12
    assert (ours.numbers, ours.media, ours.summary, ours.config) == (
        real.numbers,
        real.media,
        real.summary,
        real.config,
    )
    assert set(run.histogram_names()) == {name.replace("parameters/", "weights/") for name in real.histograms}
    for name in ("logits", "inputs"):
        assert [(one.step, list(one.counts)) for one in run.histograms(name)] == real.histograms[name]
    steps = {step for step, _ in real.numbers["train.loss"]}
    assert {one.step for one in run.histograms("gradients/0.weight")} <= steps
    details = run.details()
    assert (details["status"], details["dropped"], details["notes"]) == ("finished", 0, "A first try.")
    assert [file["path"] for file in run.files()] == ["out/model.pt"]


def test_the_dashboard_shows_its_histograms_tables_images_and_video(ported, visit):
    run, _ = ported
    page = visit(f"/runs/{run.id}?tab=media")
    for name, shown in {"samples": "img", "play": "img, video", "predictions": "td img"}.items():
        (card := page.get_by_role("figure", name=name, exact=True)).scroll_into_view_if_needed()
        expect(card.locator(shown).first).to_have_js_property("complete", True)
        expect(card.locator(shown).first).not_to_have_js_property("naturalWidth", 0)
    expect(page.get_by_role("figure", name="predictions")).to_contain_text("guess")
    (report := page.get_by_role("figure", name="report")).scroll_into_view_if_needed()
    expect(report).to_contain_text("<script>")
    assert page.title() != "taken"

    page.goto(f"{run.url}?tab=histograms")
    for name in ("logits", "gradients/0.weight"):
        (card := page.get_by_role("figure", name=name, exact=True)).scroll_into_view_if_needed()
        expect(card.locator("canvas").first).to_be_visible()
