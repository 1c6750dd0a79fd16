"""Saves a picture of a project's page, for the README.

Usage: python scripts/screenshot.py SIGN_IN_LINK OUT.png
"""

import argparse
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Error, Page, expect, sync_playwright

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def open_first_project(page: Page, link: str) -> None:
    page.goto(link)
    projects = page.get_by_role("table", name="Projects")
    expect(projects, "no project is listed: the link has expired, or the server has no runs").to_be_visible()
    projects.get_by_role("link").first.click()
    expect(page.locator(".chart canvas").first, "the project has no charts").to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)
    page.mouse.move(0, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description="Save a picture of the first project that is listed.")
    parser.add_argument("link", help="a sign-in link, as `epochal serve` and `epochal demo` print")
    parser.add_argument("out", type=Path, help="the PNG file to write")
    parser.add_argument("--dark", action="store_true", help="use the dark theme")
    arguments = parser.parse_args()

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
            page = browser.new_page(
                viewport={"width": 1440, "height": 900},
                device_scale_factor=2,
                color_scheme="dark" if arguments.dark else "light",
            )
            open_first_project(page, arguments.link)
            page.screenshot(path=arguments.out)
        except (AssertionError, Error) as error:
            sys.exit(f"No screenshot was taken: {str(error).splitlines()[0]}")
    print(f"Saved {arguments.out}")


if __name__ == "__main__":
    main()
