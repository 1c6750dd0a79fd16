"""Should markup ever get into a page, the browser must still refuse to run it."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.rest import ok

pytestmark = pytest.mark.slow

_INJECT = """() => {
  window.refused = [];
  addEventListener("securitypolicyviolation", (event) => refused.push(event.effectiveDirective));
  const script = document.createElement("script");
  script.textContent = "window.ran = true";
  document.body.append(script);
  document.body.insertAdjacentHTML("beforeend", `<style>body { display: none }</style>
    <button id="trap" onclick="window.ran = true"></button><iframe src="healthz"></iframe>`);
  document.getElementById("trap").click();
}"""


@pytest.mark.parametrize("path", ["/", "/projects/p/compare", "/runs/r", "/queue", "/docs"])
def test_every_page_allows_only_its_own_server(server, path):
    headers = httpx.get(server.url + path).headers
    policy = {name: set(rest) for name, *rest in map(str.split, headers["content-security-policy"].split(";"))}
    assert policy.pop("default-src") == policy.pop("frame-ancestors") == {"'none'"}
    assert policy.pop("img-src") == {"'self'", "data:", "blob:"}
    own = ("script-src", "style-src", "connect-src", "media-src", "base-uri", "form-action")
    assert policy == {name: {"'self'"} for name in own}
    assert headers["x-content-type-options"] == "nosniff"


def test_the_browser_refuses_inline_code_and_frames(browser, server):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(ok(server.api.post("/auth/links"))["url"])
        expect(page.get_by_role("heading", name="Projects")).to_be_visible()
        page.evaluate(_INJECT)
        page.wait_for_function("() => refused.length === 4")
        assert set(page.evaluate("refused")) == {"script-src-elem", "script-src-attr", "style-src-elem", "frame-src"}
        assert page.evaluate("window.ran") is None
