"""How a script wants its series shown, and which of its definitions holds for a series. Pure."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import Field

from epochal.protocol import SYSTEM_PREFIX
from epochal.protocol.base import MetricName, Reply, Request

Statistic = Literal["min", "max", "mean", "first", "last", "none"]
Definitions = Mapping[str, Mapping[str, Any]]
"""The fields of `Definition`, by name or glob, with the newest last."""


class DefineSeries(Request):
    x: MetricName | None = Field(default=None, description="The axis of its chart, as `x` in a chart's query.")
    summary: Statistic | None = Field(default=None, description="The one number that stands for it in tables.")
    hidden: bool = Field(default=False, description="It gets no chart unless someone asks for one.")


class Definition(Reply):
    x: str | None
    summary: Statistic | None
    hidden: bool


def resolve(definitions: Definitions, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each name that one matches. Field by field, its own definition comes first, and then the newest glob."""
    if not definitions:
        return {}
    globs = [(_compile(glob), fields) for glob, fields in reversed(list(definitions.items())) if "*" in glob]
    found = {}
    for name in names:
        own = [definitions[name]] if name in definitions else []
        if matching := own + [fields for glob, fields in globs if glob.match(name)]:
            x, summary = (next((m[key] for m in matching if m[key]), None) for key in ("x", "summary"))
            is_own_axis = x in (name, f"metric:{name}")
            hidden = any(fields["hidden"] for fields in own or matching)
            found[name] = {"x": None if is_own_axis else x, "summary": summary, "hidden": hidden}
    return found


def _compile(glob: str) -> re.Pattern[str]:
    """Only `*` is special, since names hold brackets. Only a glob that starts with `system/` matches those."""
    only_own = "" if glob.startswith(SYSTEM_PREFIX) else f"(?!{SYSTEM_PREFIX})"
    return re.compile(only_own + fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", glob)))
