"""The longest time for which the page does not respond, in three situations that stall other trackers."""

from collections.abc import Callable, Iterator

from playwright.sync_api import Page

from benchmarks.dashboard.browser import DRAWN, chromium, new_page, send
from benchmarks.harness import installation, report
from benchmarks.scalars import search

LIMIT_MS = 200
# The browser reports each task of over 50 ms on the page's thread.
WATCH = """
window.longest = 0;
new PerformanceObserver(list => list.getEntries().forEach(task => longest = Math.max(longest, task.duration)))
    .observe({type: "longtask"});
"""
Tour = Callable[[Page], Iterator[str]]
"""Yields the name of each interaction once it has made it."""


def use_charts(page: Page) -> Iterator[str]:
    page.locator(DRAWN).first.wait_for()
    yield "loading"
    area = page.locator(DRAWN).first.bounding_box()
    assert area
    left, middle = area["x"] + 100, area["y"] + 80
    page.mouse.move(left, middle)
    page.mouse.move(left + 150, middle, steps=30)
    yield "hovering"
    page.mouse.down()
    page.mouse.move(left + 50, middle, steps=10)
    page.mouse.up()
    yield "zooming"
    for _ in range(5):
        page.get_by_role("slider", name="Smoothing").press("PageUp")
    yield "smoothing"
    page.get_by_label("Log scale").check()
    yield "log scale"
    page.get_by_role("button", name="Enlarge").first.click()
    yield "enlarging"
    page.keyboard.press("Escape")
    yield from scroll(page, ".chart-grid")


def scroll(page: Page, selector: str) -> Iterator[str]:
    page.locator(selector).hover()
    for _ in range(10):
        page.mouse.wheel(0, 400)
        page.wait_for_timeout(50)
    page.locator(selector).evaluate("pane => { pane.scrollTop = pane.scrollHeight / 2 }")
    yield f"scrolling {selector}"


def use_table(page: Page, condition: str) -> Iterator[str]:
    for row in range(1, 6):
        page.get_by_role("table", name="Runs").get_by_role("link").nth(row).hover()
    yield "pointing at runs"
    yield from scroll(page, ".run-table")
    page.locator("th button").nth(3).click()
    yield "sorting"
    page.get_by_role("combobox", name="Filter").press_sequentially(condition, delay=30)
    page.keyboard.press("Enter")
    yield "filtering"
    page.get_by_role("button", name="Columns").click()
    page.get_by_label("Find a column").press_sequentially("1", delay=30)
    page.locator(".chooser input[type=checkbox]").last.click()
    page.keyboard.press("Escape")
    yield "choosing columns"
    page.get_by_label("Grouping").select_option("seed")
    yield "grouping"
    page.locator("th input").click()
    yield "selecting all"
    page.get_by_role("link", name="Compare").click()
    page.wait_for_timeout(2000)
    yield "comparing"


def overlaid(page: Page) -> Iterator[str]:
    yield from use_charts(page)
    yield from use_table(page, "config.seed >= 0")


def many_runs(page: Page) -> Iterator[str]:
    page.get_by_text("30,000").wait_for()
    yield "loading"
    yield from use_table(page, 'last("m0") > 0.1')


def many_names(page: Page) -> Iterator[str]:
    yield from use_charts(page)
    page.get_by_role("searchbox", name="Find among").press_sequentially("layer11/w9", delay=30)
    yield "searching"
    page.wait_for_timeout(12_000)
    yield "polling"
    if "/projects/" in page.url:
        yield from use_table(page, 'last("layer1/w1") > 0')


def tour(page: Page, work: str, url: str, interactions: Tour) -> None:
    charts: list[str] = []
    page.on("request", lambda request: charts.append(request.url) if "/charts/" in request.url else None)
    page.add_init_script(WATCH)
    page.goto(url)
    longest, at_load = {}, None
    for name in interactions(page):
        page.wait_for_timeout(1500)
        longest[name] = page.evaluate("() => { const seen = longest; longest = 0; return seen }")
        at_load = len(charts) if at_load is None else at_load
    worst = sorted(longest, key=longest.__getitem__, reverse=True)[:3]
    times = ", ".join(f"{name} {longest[name]:.0f} ms" for name in worst if longest[name]) or "no task of over 50 ms"
    report(work, f"{times}; {at_load} chart requests at load", f"{LIMIT_MS} ms", longest[worst[0]] <= LIMIT_MS)


def measure() -> None:
    with installation({"EPOCHAL_LEASE_SECONDS": "3600"}) as (server, _), server.api() as api:

        def start(project: str, index: int) -> str:
            config = {"lr": 10 ** -(1 + index // 5 / 4), "seed": index % 5}
            return str(api.post("/runs", json={"project": project, "config": config}).json()["id"])

        for index in range(50):
            send(api, start("overlaid", index), [f"train/m{n}" for n in range(6)], range(100_000))
        for index in range(6):
            wide = start("wide", index)
            send(api, wide, [f"layer{n // 100}/w{n % 100}" for n in range(12_000)], range(20))
            api.post(f"/runs/{wide}/scalars/flush").raise_for_status()
        search.fill(server, search.MANY_RUNS)

        tours: list[tuple[str, str, Tour]] = [
            ("50 runs of 100,000 points, overlaid", "/projects/overlaid?top=50", overlaid),
            ("30,000 runs in the table", "/projects/search", many_runs),
            ("12,000 metric names, a run's page", f"/runs/{wide}", many_names),
            ("12,000 metric names, a project of six such runs", "/projects/wide", many_names),
        ]
        with chromium() as browser:
            for work, path, interactions in tours:
                with new_page(browser, server) as page:
                    tour(page, work, server.url + path, interactions)
