"""From opening a page with an empty cache to the first chart of a million points, beside TensorBoard's page."""

import statistics

import httpx
from playwright.sync_api import Browser

from benchmarks import peers
from benchmarks.dashboard.browser import DRAWN, chromium, new_page
from benchmarks.harness import Server, installation, report, wait_for
from benchmarks.scalars.charts import POINTS, fill

# Its curve is drawn no sooner than this is there.
TENSORBOARD_DRAWN = "scalar-card line-chart .series-view :is(canvas, path)"
WATCH = """
const look = () => document.querySelector(%r) ? requestAnimationFrame(() => window.drawn = performance.now())
                                              : requestAnimationFrame(look);
requestAnimationFrame(look);
"""
TRANSFERRED = """
performance.getEntries().filter(entry => !entry.name.includes('/api/'))
    .reduce((sum, e) => sum + (e.transferSize ?? 0), 0)
"""


def first_chart(browser: Browser, server: Server, url: str, selector: str) -> tuple[float, int]:
    """Milliseconds, and the bytes of the page and its files."""
    with new_page(browser, server) as page:
        page.add_init_script(WATCH % selector)
        page.goto(url, wait_until="commit")
        wait_for(lambda: page.evaluate("window.drawn"), "the chart", interval=0.25)
        return page.evaluate("window.drawn"), page.evaluate(TRANSFERRED)


def measure() -> None:
    with installation() as (server, folder), server.api() as api, chromium() as browser:
        run = fill(api, POINTS)
        peers.client("tensorboard", "chart", POINTS, folder / "events" / "run")
        with peers.tensorboard_server(folder / "events") as url:
            points = f"{url}/data/plugin/scalars/scalars?run=run&tag=loss"

            def is_loaded() -> bool:
                reply = httpx.get(points)
                return reply.is_success and reply.json()[-1][1] == POINTS - 1

            wait_for(is_loaded, "TensorBoard to load", 900, 1)
            pages = ((f"{server.url}/runs/{run}", DRAWN), (f"{url}/#timeseries", TENSORBOARD_DRAWN))
            rounds = [[first_chart(browser, server, *page) for page in pages] for _ in range(7)]
        _, project_bytes = first_chart(browser, server, f"{server.url}/projects/charts", DRAWN)
    ours, theirs = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
    result = f"{ours:.0f} ms, {ours / theirs:.2f} of TensorBoard's {theirs:.0f} ms"
    report("First chart of 1M points", result, "half", ours <= theirs / 2)
    size = max(rounds[0][0][1], project_bytes)
    report("First load", f"{size / 1e3:.0f} kB; TensorBoard {rounds[0][1][1] / 1e3:,.0f} kB", "300 kB", size < 300e3)
