"""Runs axe on a page as it stands."""

from functools import cache
from pathlib import Path

_AXE = Path(__file__).parents[2] / "web" / "node_modules" / "axe-core" / "axe.min.js"

_AUDIT = """async () => {
  const { violations } = await axe.run(document, { resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id}: ${node.html}\\n${node.failureSummary}`));
}"""


@cache
def _source():
    assert _AXE.exists(), "axe is not installed. Run `make web`"
    return _AXE.read_text(encoding="utf-8")


def assert_accessible(page):
    """Fails on serious and critical findings. Wait for the content that is to be checked first."""
    if not page.evaluate("'axe' in window"):
        # The Content-Security-Policy would refuse a script element.
        page.evaluate(f"() => {{ {_source()}\n}}")
    findings = page.evaluate(_AUDIT)
    assert not findings, "\n\n".join(findings)
