"""Whatever a release made public still works."""

import ast
import json
import re
from functools import cache

import pytest

from epochal.protocol import RELEASE
from tests.release.accepted import HARMLESS
from tests.release.public import PARTS
from tests.release.records import COMMAND, RECORDS, ROOT, STORED, is_final, releases


@cache
def today(part):
    return json.loads(json.dumps(PARTS[part].describe()))


def recorded(release, part):
    path = RECORDS / release / f"{part}.json"
    return json.loads(path.read_text()) if path.exists() else None  # A part can be younger than a release.


@pytest.mark.parametrize("part", PARTS)
def test_nothing_that_a_release_made_public_is_broken(part):
    broken = {}
    for release in releases():
        if old := recorded(release, part):
            for where, what in PARTS[part].breaks(old, today(part)):
                broken.setdefault(f"{where}: {what}", release)
    lines = [f"{line}  (since {release})" for line, release in broken.items() if line not in HARMLESS]
    if lines:
        pytest.fail("\n".join(["This breaks what was released. See docs/compatibility.md.", *lines]), pytrace=False)


@pytest.mark.parametrize("part", PARTS)
def test_a_release_has_recorded_all_that_it_makes_public(part):
    """An addition is what would break if today's code went back to the record."""
    assert releases()
    if not is_final(RELEASE):
        assert re.fullmatch(r"\d+\.\d+\.\d+\.dev0", RELEASE), "Between releases, RELEASE is the next one with .dev0."
        assert RELEASE.removesuffix(".dev0") not in releases(), f"{RELEASE} comes before a release that is recorded."
        return
    record = recorded(RELEASE, part)
    assert record and (RECORDS / RELEASE / STORED).exists(), f"{RELEASE} has no record. Run: {COMMAND}"
    if added := dict.fromkeys(where for where, _ in PARTS[part].breaks(today(part), record)):
        major, minor, _ = RELEASE.split(".")
        remedy = (
            f"These differ from the record of {RELEASE}, so this is no longer that release. In"
            f' sdk/epochal/protocol/__init__.py, set RELEASE = "{major}.{int(minor) + 1}.0.dev0".'
        )
        pytest.fail("\n".join([remedy, *added]), pytrace=False)


def test_migrations_import_nothing_that_could_change_under_them():
    for path in (ROOT / "migrations/versions").glob("*.py"):
        imports = [
            node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert [line for line in map(ast.unparse, imports) if "epochal" in line] == [], path.name
