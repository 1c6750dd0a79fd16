"""The page's heap over ten minutes in which eight runs log and print."""

import time
from contextlib import ExitStack

from playwright.sync_api import CDPSession

from benchmarks.dashboard.browser import DRAWN, chromium, new_page, send
from benchmarks.harness import MB, installation, report

MINUTES = 10


def heap(session: CDPSession) -> float:
    """What is still reachable, the buffers of typed arrays included."""
    session.send("HeapProfiler.collectGarbage")
    usage = session.send("Runtime.getHeapUsage")
    return float(usage["usedSize"] + usage.get("backingStorageSize", 0)) / MB


def measure() -> None:
    with installation() as (server, _), server.api() as api, chromium() as browser, ExitStack() as stack:
        runs = [api.post("/runs", json={"project": "live"}).json()["id"] for _ in range(8)]
        sent = 0

        def write() -> None:
            nonlocal sent
            for run in runs:
                send(api, run, [f"train/m{n}" for n in range(6)], range(sent, sent + 100))
            api.post(f"/runs/{runs[0]}/console", json={"attempt": 1, "text": f"step {sent}\n"}).raise_for_status()
            sent += 100

        write()
        sessions = {}
        for name, path in (("a project's page", "/projects/live"), ("a run's page", f"/runs/{runs[0]}")):
            page = stack.enter_context(new_page(browser, server))
            page.goto(server.url + path)
            page.locator(DRAWN).first.wait_for()
            sessions[name] = page.context.new_cdp_session(page)
        sizes: dict[str, list[float]] = {name: [] for name in sessions}
        start = time.monotonic()
        for minute in range(1, MINUTES + 1):
            while time.monotonic() - start < 60 * minute:
                write()
                page.wait_for_timeout(1000)
            for name, session in sessions.items():
                sizes[name].append(heap(session))
    for name, minutes in sizes.items():
        result = f"{', '.join(f'{size:.1f}' for size in minutes)} MB after each minute"
        report(f"Heap of {name}, live", result, "flat: +10% from the third", minutes[-1] <= 1.1 * minutes[2])
