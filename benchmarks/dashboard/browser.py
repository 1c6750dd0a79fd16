"""Chromium without a GPU, and runs to show in it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import httpx
import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.harness import TOKEN, Server
from epochal.protocol import batch
from scripts.screenshot import CHROMIUM_FLAGS

DRAWN = "figure [role=img] canvas"


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@contextmanager
def new_page(browser: Browser, server: Server) -> Iterator[Page]:
    """Signed in, with an empty cache."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(120_000)
        context.request.post(f"{server.url}/api/v1/auth/session", data={"token": TOKEN})
        yield context.new_page()


def send(api: httpx.Client, run: str, names: Sequence[str], steps: range) -> None:
    """Noisy, decaying curves."""
    at = np.array(steps)
    noise = np.random.default_rng([steps.start, *run.encode()]).normal(0, 0.05, (len(at), len(names)))
    values = (noise + 1 / np.sqrt(1 + at[:, None] / 1000)).astype(np.float32).astype(np.float64)
    params: dict[str, Any] = {"writer": "w", "attempt": 1}
    content = batch.encode([batch.Group(tuple(names), at, at, 10**15 + at * 10_000, values)])
    api.post(f"/runs/{run}/scalars/batch", params=params, content=content).raise_for_status()
