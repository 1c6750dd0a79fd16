"""The page that sets configs against results."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, unique
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow

_RUNS = {
    "slow": ({"lr": 1e-5, "optimizer": "sgd", "decay": 0}, 0.5),
    "<b>good</b>": ({"lr": 1e-3, "optimizer": "<i>adam</i>", "decay": 0.1}, 0.9),
    "fast": ({"lr": 1e-1, "optimizer": "sgd", "decay": 1e-4}, 0.7),
    "diverged": ({"lr": 10.0, "optimizer": "sgd"}, "NaN"),
}


@pytest.fixture(scope="module")
def sweep(server):
    project, runs = unique("p"), {}
    policy = {"best": [{"metric": "acc", "mode": "max"}]}
    for name, (config, score) in _RUNS.items():
        runs[name] = run = Run.start(server.api, project, name=name, config=config | {"epochs": 3}, policy=policy)
        run.log("acc", [10], [score])
        run.save(10, {"acc": score})
        run.flush()
        run.finish()
    return f"/projects/{project}/compare", runs


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


def leaders(page):
    return panel(page, "Leaderboard").get_by_role("rowheader")


def test_it_ranks_plots_and_diffs(visit, sweep):
    path, runs = sweep
    page = visit(path)
    expect(leaders(page)).to_have_text(["<b>good</b>", "fast", "slow"])
    expect(panel(page, "Leaderboard")).to_contain_text("1 more has none with a finite score")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download <b>good</b>").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.read("model.bin") == runs["<b>good</b>"].weights(10)

    config = panel(page, "Config")
    expect(config.get_by_role("rowheader")).to_have_text(["decay", "lr", "optimizer"])
    expect(config.get_by_role("row", name="optimizer").locator("mark")).to_have_text(['"<i>adam</i>"'])
    expect(config.get_by_role("row", name="decay")).to_contain_text("missing")
    config.get_by_label("All keys").check()
    expect(config.get_by_role("rowheader")).to_have_count(4)
    assert_accessible(page)

    scatter = panel(page, "Scatter plot")
    xs = [float(dot.get_attribute("cx")) for dot in scatter.locator(".marks circle").all()]
    assert [(x - xs[0]) / (xs[-1] - xs[0]) for x in xs] == pytest.approx([0, 1 / 3, 2 / 3, 1])
    expect(scatter.locator("[data-absent=true]")).to_have_text(["NaN"])
    scatter.get_by_role("link", name="diverged:").hover()
    expect(scatter.locator("footer")).to_contain_text("acc (max) NaN")

    scatter.get_by_role("button", name="x: lr").press("Enter")
    expect(scatter.get_by_label("Search")).to_be_focused()
    page.keyboard.type("decay\n")
    page.get_by_label("Best is").select_option("lowest")
    page.reload()
    expect(leaders(page)).to_have_text(["slow", "fast", "<b>good</b>"])
    expect(scatter.locator("[data-absent=true]")).to_have_text(["NaN", "missing"])
    scatter.get_by_role("link", name="diverged:").focus()
    page.keyboard.press("ArrowRight")
    expect(scatter.locator("footer a")).to_have_text("slow")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"{runs['slow'].path}$"))


def test_brushes_narrow_every_view_and_live_in_the_address(visit, sweep):
    page = visit(f"{sweep[0]}?axis=config:lr&axis=config:optimizer&axis=max:acc")
    grip = page.locator(".grip").first
    grip.hover(position={"x": 12, "y": 2})
    page.mouse.down()
    grip.hover(position={"x": 12, "y": 240})
    page.mouse.up()
    expect(page.get_by_text("3 of 4 runs")).to_be_visible()
    expect(leaders(page)).to_have_text(["<b>good</b>", "fast"])

    page.get_by_role("button", name="Axis optimizer").press("Enter")
    page.get_by_role("checkbox", name="sgd").press("Space")
    page.keyboard.press("Enter")
    page.reload()
    expect(leaders(page)).to_have_text(["fast"])
    expect(panel(page, "Scatter plot").locator(".marks a")).to_have_count(2)
    expect(panel(page, "Config").get_by_role("rowheader")).to_have_text(["decay", "lr"])
    page.get_by_role("button", name="Keep all runs").click()
    expect(leaders(page)).to_have_count(3)


def test_runs_are_chosen_by_id_or_filter_and_a_wrong_filter_changes_nothing(visit, sweep):
    path, runs = sweep
    page = visit(f"{path}?run={runs['slow'].id}&run={runs['fast'].id}&brush=%5B%22cut")
    expect(leaders(page)).to_have_text(["fast", "slow"])
    page.get_by_role("button", name="2 chosen").click()
    box = page.get_by_role("combobox", name="Filter")
    box.fill("config.lr < 0.01")
    box.press("Enter")
    expect(leaders(page)).to_have_text(["<b>good</b>", "slow"])
    box.fill("config.lr <")
    box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("filter")
    expect(leaders(page)).to_have_text(["<b>good</b>", "slow"])
    box.fill("config.lr > 100")
    box.press("Enter")
    expect(page.get_by_text("No run matches")).to_be_visible()
    expect(page.get_by_text("epochal submit classify --project")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.exhaustive
def test_wide_configs_render_only_what_is_in_view_and_runs_left_out_are_counted(visit, server, project):
    for number in range(27):
        Run.start(server.api, project, name=f"run-{number}", config={f"k{key:04}": number for key in range(4000)})
    page = visit(f"/projects/{project}/compare")
    expect(page.get_by_text("The newest 26 of 27 matching runs")).to_be_visible()
    config = panel(page, "Config")
    expect(config).to_contain_text("4,000 of 4,000 keys differ")
    expect(config.get_by_role("link", name="run-1", exact=True)).to_be_visible()
    panel(page, "Keys by run").evaluate("grid => grid.scrollTo(grid.scrollWidth, grid.scrollHeight)")
    expect(config.get_by_role("row", name="k3999")).to_contain_text("26")
    assert config.get_by_role("cell").count() < 600
