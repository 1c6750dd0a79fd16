"""W&B's real client as an oracle. It runs offline, and what it records is put in the shape that Epochal gives."""

import json
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.processes import Process, clean_environment

SCRIPTS = Path(__file__).parents[1] / "integrations" / "scripts"
_BLOCK, _HEADER = 32768, 7
_KINDS = {"image-file": "image", "images/separated": "image", "video-file": "video", "audio-file": "audio"}
_KINDS |= {"table-file": "table", "html-file": "text"}


def offline_variables(folder):
    places = {f"WANDB_{name}DIR": str(folder) for name in ("", "CONFIG_", "CACHE_", "DATA_")}
    return {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": "http://127.0.0.1:9", **places}


def run_script(name, folder, *arguments, server=None):
    """With a server, the script runs with only its import changed. Returns what it has printed."""
    source = (SCRIPTS / name).read_text()
    assert source.count("\nimport wandb\n") == 1
    env = clean_environment(**offline_variables(folder))
    if server:
        source = source.replace("\nimport wandb\n", "\nfrom epochal.integrations import wandb\n")
        env = server.client_environment(folder / "home")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.py").write_text(source)
    with Process([sys.executable, "train.py", *map(str, arguments)], env, folder / "output.txt", cwd=folder) as script:
        assert script.wait() == 0, script.output
    return script.output


@dataclass
class Record:
    """NaN is spelt, so that it equals itself."""

    numbers: dict = field(default_factory=dict)
    media: dict = field(default_factory=dict)
    """By name: the step, and the text or else the kind."""
    histograms: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)


def _records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), _HEADER, b""
    while at + _HEADER <= len(data):
        if (left := -at % _BLOCK) and left < _HEADER:
            at += left
            continue
        _, size, part = struct.unpack_from("<IHB", data, at)
        pieces += data[at + _HEADER : (at := at + _HEADER + size)]
        if part in (1, 4):  # A whole record, or the last part of one.
            yield Record.FromString(pieces)
            pieces = b""


def _merge(into, items):
    for item in items:
        *parents, key = item.nested_key or [item.key]
        node = into
        for parent in parents:
            node[parent] = node[parent] if isinstance(node.get(parent), dict) else {}
            node = node[parent]
        node[key] = json.loads(item.value_json)
    return into


def flat(values, prefix=""):
    """Without W&B's own keys."""
    found = {}
    for key, value in values.items():
        if isinstance(value, dict) and "_type" not in value and not key.startswith("_"):
            found |= flat(value, f"{prefix}{key}.")
        elif not key.startswith("_"):
            found[prefix + key] = spelt(value)
    return found


def spelt(value):
    return "NaN" if value != value else round(value, 9) if isinstance(value, float) else value


def read_real(folder, run_id):
    (path,) = folder.glob(f"wandb/offline-run-*/run-{run_id}.wandb")
    found, summary = Record(), {}
    for record in _records(path):
        _merge(found.config, [*record.run.config.update, *record.config.update])
        _merge(summary, record.summary.update)
        for item in record.summary.remove:
            summary.pop(item.key, None)
        step = record.history.step.num
        for name, value in flat(_merge({}, record.history.item)).items():
            if isinstance(value, dict) and value["_type"] == "histogram":
                found.histograms.setdefault(name, []).append((step, value["values"]))
            elif isinstance(value, int | float) or value == "NaN":
                found.numbers.setdefault(name, []).append((step, value))
            elif value is not None:
                text = value if isinstance(value, str) else json.dumps(value)
                found.media.setdefault(name, []).append(
                    (step, _KINDS[value["_type"]] if isinstance(value, dict) else text)
                )
    found.summary = {name: value for name, value in flat(summary).items() if not isinstance(value, dict)}
    found.config.pop("_wandb", None)
    return found


def read_epochal(run):
    """A series' summary is its last value, unless it has a definition, or the script has set another."""
    found, results, definitions = Record(config=run.config), run.results, run.series_definitions
    for name, series in run.summary.items():
        if name.startswith("system/"):
            continue
        points = run.scalars(name)
        found.numbers[name] = list(zip(points.steps.tolist(), map(spelt, points.values.tolist()), strict=True))
        rules = [
            rule["summary"]
            for key, rule in definitions.items()
            if key == name or (key[-1] == "*" and name.startswith(key[:-1]))
        ]
        if (rule := next(filter(None, rules), None)) is None:
            found.summary[name] = spelt(series["last"])
        elif rule != "none":
            found.summary[f"{name}.{rule}"] = spelt(results.pop(name))
    for key in results:
        found.summary = {name: value for name, value in found.summary.items() if name.partition(".")[0] != key}
    found.summary |= flat(results)
    for item in run.media():
        if item.kind != "file" and item.index == 0:
            shown = item.read().decode() if item.kind == "text" else item.kind
            found.media.setdefault(item.name, []).append((item.step, "text" if shown.startswith("<") else shown))
    return found
