"""How commands declare their arguments, from which the manual's reference is made, and how typed values are read."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Annotated, Any

import typer

from epochal import UsageError, _durations
from epochal._config import Typed

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_UNCLEAR = re.compile(r"(19|20)\d\d(\d\d){0,2}|\d{10,}(\.\d*)?|.*M")
"""A year, a date without dashes, Unix time and months, each of which would be read as seconds or minutes."""


def option(usage: str, help: str, default: str | bool = True, **settings: Any) -> Any:
    """`usage` has its spellings and a word for its value, as in `--output -o DIR`. `default` is in words."""
    flags = [word for word in usage.split() if word.startswith("-")]
    value = next((word for word in usage.split() if word not in flags), None)
    return typer.Option(*flags, metavar=value, help=help, show_default=default, **settings)


def argument(usage: str, help: str, default: str | bool = True) -> Any:
    return typer.Argument(metavar=usage, help=help, show_default=default)


JsonFlag = Annotated[bool, option("--json", "Print JSON in place of text.")]
FilterOption = Annotated[
    str | None,
    option("--filter FILTER", 'Only the runs that match, such as `config.lr < 0.01 and max("val/acc") > 0.9`.'),
]
SortOption = Annotated[
    str | None, option("--sort KEY", 'What to order the runs by. A minus sign descends: `-max("val/acc")`.')
]
ProjectFilter = Annotated[str | None, option("--project -p NAME", "Only this project's runs.", "all")]
LimitOption = Annotated[int, option("--limit N", "How many to list, or 0 for all.", min=0)]
RunsArgument = Annotated[
    list[str] | None, argument("[RUN ...]", "Their names, their ids, or the ids' starts. Or use --project.")
]
RunArgument = Annotated[str, argument("RUN", "The run's name, its id, or the start of its id.")]
SelectorArgument = Annotated[str, argument("SELECTOR", "Which checkpoint: best, latest, step:N, @alias or its id.")]


def job(words: Sequence[str], argv: Sequence[str]) -> tuple[str | None, Sequence[str], Sequence[str] | None]:
    """The recipe, settings and command. The parser drops `--` from `words`, so it is looked for in `argv`."""
    if "--" in argv:
        if command := argv[argv.index("--") + 1 :]:
            return None, words[: len(words) - len(command)], command
    elif words and "=" not in words[0]:
        return words[0], words[1:], None
    raise UsageError(
        "Name a recipe, as in `epochal submit classify`, or a command: `epochal submit -- python train.py`."
    )


def config(pairs: Sequence[str]) -> dict[str, Any]:
    """`lr=1e-3 hidden=[64,64] optimizer.name=adam`, with dots for nested keys."""
    parsed = Typed()
    for pair in pairs:
        key, equals, text = pair.partition("=")
        *parents, last = key.strip().split(".")
        if not equals or not all([*parents, last]):
            raise UsageError(f"{pair!r} is not a setting. Write key=value. Only `submit` takes a command, after `--`.")
        target: dict[str, Any] = parsed
        for depth, parent in enumerate(parents, 1):
            if isinstance(target.get(parent), str):  # Hydra's optimizer=sgd optimizer.lr=0.5.
                parsed.spellings[".".join(parents[:depth])] = target.pop(parent)
            target = target.setdefault(parent, {})
            if not isinstance(target, dict):
                raise UsageError(f"{pair!r} sets a key inside {parent!r}, which was given a value of its own.")
        value, path = _value(text), ".".join([*parents, last])
        if isinstance(target.get(last), dict) and isinstance(value, str):
            parsed.spellings[path] = value
            continue
        target[last] = value
        parsed.spellings.pop(path, None)
        if isinstance(value, int | float) and text.strip() != json.dumps(value):
            parsed.spellings[path] = text.strip()
    return parsed


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return json.loads(text)
    except ValueError:
        return float(text) if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) else text


def seconds(text: str | None, flag: str) -> float | None:
    return None if text is None else _durations.parse(text, flag)


def moment(text: str | None, flag: str) -> datetime | None:
    if text is None:
        return None
    refusal = UsageError(f"{flag} takes a time such as 90m, 12h or 7d, or a date such as 2026-01-31, not {text!r}.")
    if _UNCLEAR.fullmatch(text.strip()):
        raise refusal
    with suppress(UsageError, OverflowError):
        ago = datetime.now(timezone.utc) - timedelta(seconds=seconds(text, flag) or 0)
        return max(ago, datetime.fromtimestamp(0, timezone.utc))
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).astimezone()
    except (ValueError, OverflowError):
        raise refusal from None


def variables(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"--env takes NAME=VALUE, not {pair!r}.")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def secrets(names: Sequence[str]) -> dict[str, str | None]:
    """Values come from this shell, which keeps them out of its history and the process list. None is a stored one."""
    for name, equals, _ in (name.partition("=") for name in names):
        if equals:
            raise UsageError(f"--secret takes only a name. Export {name} first, or use `epochal secret set {name}`.")
    return {name: os.environ.get(name) for name in names}


def policy(keep_last: int | None, keep_best: Sequence[str]) -> dict[str, Any] | None:
    rules = []
    for text in keep_best:
        # A metric's name may contain colons, so this reads from the right.
        if not (match := re.fullmatch(r"(.+):(min|max)(?::([0-9]+))?", text)):
            raise UsageError(f"--keep-best takes METRIC:MODE[:K], such as val/accuracy:max:3, not {text!r}.")
        rules.append({"metric": match.group(1), "mode": match.group(2), "keep": int(match.group(3) or 1)})
    given = {"last": keep_last, "best": rules or None}
    return {key: value for key, value in given.items() if value is not None} or None


def split(values: Sequence[str]) -> list[str]:
    """The values of a repeatable flag, each of which may be a list with commas."""
    return [part.strip() for value in values for part in value.split(",")]


def read_secret(what: str) -> str:
    """From the terminal or a pipe, which keeps it out of the shell's history."""
    return str(typer.prompt(what, hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()).strip()
