"""Writes the parts of docs/reference that come from the code.

Usage: python scripts/reference.py

A part lies between `<!-- generated: NAME -->` and `<!-- end -->`, and `PARTS` has the function for each name.
"""

import ast
import importlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import griffe
import typer
from pydantic import BaseModel
from typing_extensions import is_typeddict

import epochal
from epochal import cli
from epochal.protocol import API_PREFIX, limits, sweeps
from epochal_server import errors
from epochal_server.alerts.mailing import MAILS_AN_HOUR
from epochal_server.alerts.webhooks import MOST_OWN_WEBHOOKS, MOST_WEBHOOKS
from epochal_server.api.app import openapi_document
from epochal_server.audit import actions
from epochal_server.projects.saved_views import MOST_VIEWS
from epochal_server.scalars.charts import MAX_BUCKETS
from epochal_server.settings import Settings

ROOT = Path(__file__).parents[1]
_PART = re.compile(r"(<!-- generated: (.+) -->\n)(?s:.*?)(<!-- end -->)")


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(_one_line(cell).replace("|", r"\|") for cell in row) for row in [headings, *rows]]
    return "\n".join([f"| {lines[0]} |", "|---" * len(headings) + "|", *(f"| {line} |" for line in lines[1:])])


def _size(count: float) -> str:
    units = ((40, "T"), (30, "G"), (20, "M"), (10, "K"))
    return next(f"{count / 2**bits:g} {unit}iB" for bits, unit in units if count >= 2**bits)


def _literal(value: Any) -> str:
    """A default as it would be typed, or nothing if there is none."""
    if value in (None, ""):
        return ""
    return f"`{value if isinstance(value, str | Path) else json.dumps(value, separators=(',', ':'))}`"


@cache
def _commands() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, command in typer.main.get_group(cli._app("")).commands.items():
        inner = getattr(command, "commands", {"": command})
        found |= {f"{name} {word}".strip(): one for word, one in inner.items()}
    return found


def _parameter(parameter: Any) -> tuple[str, str, str]:
    """Its spelling, its default and its meaning."""
    if parameter.param_type_name == "argument":
        spelling = (parameter.metavar or parameter.name.upper()).strip("[]")
    else:
        members = getattr(parameter.type_descriptor.annotation, "__members__", {})  # Of an enum.
        choices = "|".join(one.value for one in members.values())
        spelling = f"{', '.join(parameter.opts)} {parameter.metavar or choices}".strip()
    default = "" if parameter.default is False else _literal(getattr(parameter.default, "value", parameter.default))
    if isinstance(parameter.show_default, str):
        default = parameter.show_default
    return f"`{spelling}`", default, parameter.help


def commands() -> Iterator[str]:
    headings = ["Parameter", "Default", "Meaning"]
    uses = Counter(_parameter(one) for command in _commands().values() for one in command.params)
    shared = [row for row, count in uses.items() if count > 2]
    yield "Several commands share these parameters:"
    yield _table(headings, sorted(shared))
    for panel, modules in cli._PANELS.items():
        yield f"## {panel}"
        for name, command in _commands().items():
            if not any(name.split()[0] in names for names in modules.values()):
                continue
            usage, own = [f"epochal {name}"], []
            for one in command.params:
                row = _parameter(one)
                if one.param_type_name == "argument" or row in shared:
                    spelling = row[0].strip("`").split(",")[0]
                    usage.append(spelling if one.required else f"[{spelling}]")
                if row not in shared:
                    own.append(row)
            text = [part for part in command.help.split("\n\n") if not part.startswith("epochal ")]
            yield f"### `{' '.join(usage)}`"
            yield _one_line(" ".join(text))
            if own:
                yield "\n".join(
                    f"- {flag}{f' (default: {default})' if default else ''}: {does}" for flag, default, does in own
                )


def _signature(item: Any) -> str:
    """Without annotations."""
    function = item.members.get("__init__") if item.is_class else item
    if not (function and function.is_function):
        return str(item.name)
    words: list[str] = []
    for one in function.parameters:
        star = {"var_positional": "*", "var_keyword": "**"}.get(one.kind.name, "")
        if one.kind.name == "keyword_only" and not any(word.startswith("*") for word in words):
            words.append("*")
        if one.name != "self":
            words.append(f"{star}{one.name}" + (f"={one.default}" if one.default and not star else ""))
    return f"{item.name}({', '.join(words)})"


def _says_more(description: str) -> bool:
    """Whether it is worth its line. A few words, such as "The run's id", only repeat the name."""
    return len(description.split()) > 3


def _described(item: Any, title: str) -> str:
    """Its docstring as a paragraph, and then a list of its arguments. Exceptions are only named."""
    text, listed = [title], []
    for section in item.docstring.parse(warnings=False) if item.docstring else []:
        if section.kind.name == "text":
            text.append(section.value)
        elif section.kind.name == "raises":
            text.append(f"*Raises* {', '.join(f'`{one.annotation}`' for one in section.value)}.")
        elif section.kind.name in ("returns", "yields"):
            given = " ".join(one.description for one in section.value)
            text += [f"*{section.kind.name.title()}:* {given}"] if _says_more(given) else []
        else:
            shown = [one for one in section.value if section.kind.name == "attributes" or _says_more(one.description)]
            listed += [f"- `{one.name}`: {_one_line(one.description)}" for one in shown]
    return "\n\n".join(filter(None, [_one_line(" ".join(text)), "\n".join(listed)]))


def _members(item: Any) -> Iterator[str]:
    public = [base for base in item.mro() if base.name in epochal.__all__ and base.name != item.name]
    inherited = {key for base in public for key in base.all_members} - item.members.keys()
    members = [one for key, one in item.all_members.items() if key not in inherited and key[0] != "_"]
    described = [one for one in members if one.docstring and _says_more(one.docstring.value)]
    plain = [f"`{_signature(one)}`" for one in members if one not in described]
    if plain or public:
        yield f"It has {', '.join([*plain, *(f'all that `{base.name}` has' for base in public)])}."
    yield from (_described(one, f"**`{_signature(one)}`**") for one in described)


def sdk() -> Iterator[str]:
    """The keys of the typed dicts are left out, since what the manual shows is a promise."""
    first = ["init", "Run", "attach", "Writer", "Policy", "Client", "RunHandle", "Checkpoint", "Input", "Media"]
    first += ["SweepHandle"]
    package: Any = griffe.load("epochal", search_paths=[ROOT / "sdk"], docstring_parser="google")
    dicts, exceptions = [], []
    for name in dict.fromkeys([*first, *(name for name in epochal.__all__ if name[0] != "_")]):
        item, value = package[name].final_target, getattr(epochal, name)
        if is_typeddict(value):
            dicts.append((f"`{name}`", item.docstring.value))
        elif name.endswith("Error"):
            bases = ", ".join(f"`{base.__name__}`" for base in value.__bases__)
            exceptions.append((f"`{name}`", bases, _described(item, "").replace("\n- ", " ")))
        else:
            is_called = item.is_function or name in ("Client", "OptimizerSettings")  # Epochal makes most objects.
            yield f"## `{name}`"
            yield _described(item, f"`epochal.{_signature(item)}`:" if is_called else "")
            if item.is_class and not issubclass(value, BaseModel):
                yield from _members(item)
    yield "## Typed dicts"
    yield _table(["Type", "Meaning"], dicts)
    yield "## Exceptions"
    yield _table(["Exception", "Is a", "Meaning"], exceptions)


def _variables(model: type[BaseModel], flags: dict[str, tuple[str, str, str]]) -> Iterator[str]:
    source: Any = griffe.load(f"{model.__module__}.{model.__name__}", search_paths=[ROOT / "sdk", ROOT / "server"])
    rows = []
    for name, field in model.model_fields.items():
        if name in flags:
            flag, default, meaning = flags[name]
            meaning = f"{flag}: {meaning}"
        else:
            default = _size(field.default) if name.endswith("_bytes") and field.default else _literal(field.default)
            meaning = source[name].docstring.value
        rows.append((f"`EPOCHAL_{name.upper()}`", default, meaning))
    yield _table(["Variable", "Default", "Meaning"], rows)


def server_variables() -> Iterator[str]:
    return _variables(Settings, {one.name: _parameter(one) for one in _commands()["serve"].params})


def recipe(name: str) -> Iterator[str]:
    module = importlib.import_module(f"epochal_worker.recipes.{name}")
    presets = getattr(module, "PRESETS", {})
    rows = []
    for key, field in module.Config.model_json_schema()["properties"].items():
        choices = f" One of {', '.join(map(_literal, field['enum']))}." if "enum" in field else ""
        changed = [_literal(preset.get(key)) for preset in presets.values()]
        rows.append((f"`{key}`", _literal(field["default"]), *changed, field["description"] + choices))
    yield _one_line(module.__doc__ and module.__doc__.split("\n\n")[0])
    yield _table(["Key", "Default", *(f"`preset={preset}`" for preset in presets), "Meaning"], rows)


def routes() -> Iterator[str]:
    """Leaves out those with the tag `internal`, since what the manual shows is a promise."""
    short = {"/runs/{run_id}": "RUN", "RUN/attempts/{attempt}": "ATTEMPT", "/projects/{project}": "PROJECT"}
    groups = defaultdict(list)
    for path, operations in openapi_document()["paths"].items():
        path = path.removeprefix(API_PREFIX)
        for long, word in short.items():
            path = path.replace(long, word)
        path = re.sub(r"\{\w+_id\}", "{id}", path)
        for method, operation in operations.items():
            if "internal" in operation["tags"] or path == "/healthz":
                continue
            names = [one["name"] for one in operation.get("parameters", []) if one["in"] == "query"]
            query = "&".join(f"{name}=" for name in names if name != "cursor")
            does = operation.get("description", "")
            groups[operation["tags"][0]].append((f"`{method.upper()} {path}{query and '?'}{query}`", does))
    for tag, rows in sorted(groups.items()):
        yield f"### {tag.capitalize()}"
        yield "\n".join(f"- {route}{does and ':'} {_one_line(does)}".strip() for route, does in rows)


def audit_actions() -> Iterator[str]:
    rows = {text: ", ".join(f"`{one}`" for one in actions.alike(name)) for name, text in actions.WORDS.items()}
    yield _table(["Action", "In words"], sorted((names, text) for text, names in rows.items()))


def error_codes() -> Iterator[str]:
    kinds = {name: kind for name, kind in vars(errors).items() if hasattr(kind, "code")}
    found = {(kind.status, kind.code) for kind in kinds.values()} - {(410, "gone")}  # Each use gives its own code.
    # The HTTP layer makes these without such a class.
    found |= {(400, "client_too_old"), (400, "client_too_new"), (405, "method_not_allowed"), (500, "internal")}
    for path in (path for path in (ROOT / "server").rglob("*.py") if "mlflow" not in path.parts):
        for call in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(call, ast.Call):
                given = [one.value for one in call.keywords if one.arg == "code"]
                # The class is called, or is the first argument of `partial`.
                for name in kinds.keys() & map(ast.unparse, [call.func, *call.args[:1]] if given else []):
                    found |= {(kinds[name].status, code.value) for code in given if isinstance(code, ast.Constant)}
    codes = defaultdict(list)
    for status, code in sorted(found):
        codes[str(status)].append(f"`{code}`")
    yield _table(["Status", "`code`"], [(status, ", ".join(listed)) for status, listed in codes.items()])


def sizes() -> Iterator[str]:
    rows = {
        "Request body, also after decompression": "{BODY_BYTES}",
        "JSON in a request": "{JSON_VALUES} values, where a key counts as {JSON_KEY_WEIGHT} more, a list or an object"
        " as {JSON_CONTAINER_WEIGHT} more, and every {JSON_BYTES_A_VALUE} bytes as 1, or as 4 if there is an emoji.",
        "Project name": "{PROJECT_NAME_CHARS} characters, without `/`",
        "Run id": "128 letters, digits, `-` and `_`",
        "A run's name, group or tag, or a caption": "{LABEL_CHARS} characters",
        "Tags of a run": "{TAGS_PER_RUN}",
        "Config": "{CONFIG_BYTES}, {CONFIG_DEPTH} levels",
        "Summary values of a run": "{SUMMARY_VALUES} in {SUMMARY_BYTES}, and the numbers of {SUMMARISED_SERIES} series",
        "Definitions of series in a run": "{DEFINITIONS}, of which {DEFINED_GLOBS} with a `*`",
        "A script's alert": "{LABEL_CHARS} characters of title and {ALERT_CHARS} of text; the SDK leaves out the rest."
        " A run keeps {ALERTS_KEPT} of each level.",
        "Series in a run": "{SERIES_PER_RUN}, and {GUEST_SERIES} more by colleagues",
        "Histograms in a run": "{HISTOGRAM_NAMES} names. One that is given with its edges has {HISTOGRAM_BINS} bins.",
        "Metric name": "{METRIC_NAME_CHARS} characters, none of them a control character",
        "Step": "A magnitude under {STEP_MAGNITUDE}",
        "Time": "The year {TIME_MAGNITUDE}",
        "Version of an artifact": "{ARTIFACT_FILES} files and {ARTIFACT_BYTES}, listed {FILES_A_PART} files at a time",
        "Checkpoint": "{CHECKPOINT_FILES} files, {CHECKPOINT_BLOBS} blobs and {CHECKPOINT_BYTES}, with relative paths"
        " that stay inside it",
        "Outputs of a job": "{OUTPUT_FILES} files and {CHECKPOINT_BYTES}, in parts of {OUTPUTS_A_PART} files;"
        " {OUTPUT_BYTES} without `--outputs`",
        "Tensors with NaN that a checkpoint names": "{NAN_TENSORS}",
        "Logged file": "{CHECKPOINT_BYTES}",
        "One call that logs images, videos or sounds": "{MEDIA_LIST} of them, and {MEDIA_BYTES} of files",
        "Arrays in such a call": "{IMAGE_PIXELS} pixels of images, {VIDEO_PIXELS} of videos, or {AUDIO_SAMPLES}"
        " samples. A video has {VIDEO_FRAMES} frames, of 16,383 pixels a side.",
        "Files of a logged table, with those of its cells": "{MEDIA_FILES}",
        "Logged table": "{TABLE_ROWS} rows, {TABLE_COLUMNS} columns, {TABLE_VALUES} values with those in lists, and"
        " {TABLE_BYTES} as JSON. Its cells' files have {MEDIA_BYTES} in all.",
        "A table's row": "{TABLE_ROW_BYTES} as JSON, with cells of {TABLE_DEPTH} levels",
        "Tables in a comparison": "{TABLES_COMPARED}, with {TABLE_ROWS_KEYED} rows in all if a key lines them up",
        "Blob": "{BLOB_BYTES}",
        "Blobs in one request": "{BLOBS_A_PART} in spans, and {BLOBS_A_BATCH} to move or sign",
        "Nodes of a job": "{NODES}",
        "Stored secrets": "{STORED_SECRETS} for each user and each project, of {SECRET_BYTES} each",
        "Runs that a job comes after, and its inputs": "{AFTER} and {INPUTS}",
        "Checkpoints and versions recorded as read by a run": "{USES_A_RUN}",
        "Items and inputs in a model's lineage": "{LINEAGE_STEPS} in one reply",
        "Code snapshot": "{CODE_BYTES}",
        "Uncommitted diff": "{DIFF_CHARS} characters; the SDK leaves out the rest",
        "Traceback": "{ERROR_CHARS} characters; the SDK keeps both ends",
        "Filter": "{FILTER_CHARS} characters, {FILTER_DEPTH} levels, {FILTER_COMPARISONS} comparisons; each item after"
        " `in` is one",
        "Chart": f"500 runs, 500 names, 10,000 buckets a series, {MAX_BUCKETS:,} buckets in all",
        "Runs in one query for points": "{RUNS_A_QUERY}",
        "Sweep": f"{sweeps.MAX_TRIALS:,} trials, 100 parameters, {sweeps.MAX_VALUES:,} listed values",
        "Saved views of a project": f"{MOST_VIEWS}",
        "A view's layout": "{LAYOUT_SECTIONS} sections, as many charts of up to {CHART_SERIES} series, {LAYOUT_CHARTS}"
        " charts placed in a section or hidden, and {LAYOUT_CHARS} characters in all",
        "Webhooks": f"{MOST_WEBHOOKS} for everyone's runs, and {MOST_OWN_WEBHOOKS} for each user's own",
        "Emails for a user": f"{MAILS_AN_HOUR} an hour",
    }
    values = {name: value for name, value in vars(limits).items() if name.isupper() and not name.endswith("IB")}
    if missing := [name for name in values if f"{{{name}}}" not in "".join(rows.values())]:
        raise ValueError(f"The manual has no row for the limits {missing}. Add them in {__file__}.")
    shown = {name: _size(value) if name.endswith("_BYTES") else f"{value:,}" for name, value in values.items()}
    shown["STEP_MAGNITUDE"] = f"2^{limits.STEP_MAGNITUDE.bit_length() - 1}"
    shown["TIME_MAGNITUDE"] = str(1970 + int(limits.TIME_MAGNITUDE / (365.25 * 86400)))
    yield _table(["What", "At most"], [(what, most.format(**shown)) for what, most in rows.items()])


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "commands": commands,
    "sdk": sdk,
    "client variables": partial(_variables, epochal.Settings, {}),
    "server variables": server_variables,
    **{f"recipe {name}": partial(recipe, name) for name in ("classify", "dqn", "ppo")},
    "routes": routes,
    "error codes": error_codes,
    "limits": sizes,
    "audit actions": audit_actions,
}


def current(page: str) -> str:
    """The page's text, with each generated part made anew."""
    return _PART.sub(lambda part: "\n\n".join([part[1].strip(), *filter(None, PARTS[part[2]]()), part[3]]), page)


if __name__ == "__main__":
    for file in (ROOT / "docs/reference").glob("*.md"):
        file.write_text(current(file.read_text("utf-8")), "utf-8")
