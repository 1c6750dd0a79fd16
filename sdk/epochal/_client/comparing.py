"""What differs between runs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, cast

from epochal._client import sources
from epochal._client.replies import Comparison, MetricSummary
from epochal._transport import Transport, route
from epochal.protocol.jobs import CodeVersion
from epochal.protocol.runs import Run
from epochal.protocol.settings import leaves

_RESOURCES = {"gpus", "nodes", "queue", "environment", "timeout", "retries", "env"}


def compare(transport: Transport, ids: Sequence[str]) -> Comparison:
    replies = {run_id: transport.call("GET", route("runs", run_id)) for run_id in ids}
    runs = {run_id: Run.model_validate(reply) for run_id, reply in replies.items()}
    versions = {run_id: sources.version(transport, run_id) for run_id in runs}
    reported = {run_id: _environment(transport, run_id) for run_id in runs}
    metrics: dict[str, dict[str, MetricSummary]] = {}
    for run_id, run in runs.items():
        for name, summary in run.summary.items():
            metrics.setdefault(name, {})[run_id] = cast(MetricSummary, summary.model_dump(mode="json"))
    return {
        "runs": [run.model_dump(include={"id", "name", "project", "status"}) for run in runs.values()],
        "config": differences({i: dict(leaves(run.config)) for i, run in runs.items()}),
        "code": differences({i: _code(run, versions[i], reported[i]) for i, run in runs.items()}),
        "files": differences(_files(transport, versions)),
        "packages": differences({i: _packages(one) for i, one in reported.items() if one.get("packages")}),
        "resources": differences({i: _resources(run) for i, run in runs.items()}),
        "inputs": differences({i: _inputs(run) for i, run in runs.items()}),
        "metrics": dict(sorted(metrics.items())),
    }


def differences(by_run: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """By key and then by run, the values that are not the same in all. A run that lacks a key is left out of it."""
    found = {}
    for key in sorted({key for values in by_run.values() for key in values}):
        each = {run_id: values[key] for run_id, values in by_run.items() if key in values}
        if len(each) < len(by_run) or len(set(map(_spelt, each.values()))) > 1:
            found[key] = each
    return found


def _spelt(value: object) -> str:
    """1 is 1.0, but is not True."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_number), sort_keys=True)


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _environment(transport: Transport, run_id: str) -> dict[str, Any]:
    """Of the newest attempt that got as far as listing its packages."""
    reported = [attempt["environment"] or {} for attempt in transport.items(route("runs", run_id, "attempts"))]
    return next((one for one in reversed(reported) if one.get("packages")), {})


def _code(run: Run, code: CodeVersion, environment: Mapping[str, Any]) -> dict[str, Any]:
    git = code.git or {}
    known = {
        "recipe": run.job and run.job.recipe,
        "command": run.job.command if run.job else environment.get("command"),
        "snapshot": code.archive and code.archive.sha256,
        "commit": git.get("commit"),
        "diff": git.get("diff") and hashlib.sha256(git["diff"].encode()).hexdigest(),
    }
    return {key: value for key, value in known.items() if value}


def _files(transport: Transport, versions: Mapping[str, CodeVersion]) -> dict[str, dict[str, str]]:
    """Of the runs that have a snapshot, unless all have the same."""
    archives = {run_id: code.archive.sha256 for run_id, code in versions.items() if code.archive}
    if len(set(archives.values())) < 2:
        return {}
    listings = {}
    for run_id, sha256 in archives.items():
        if sha256 not in listings:
            with sources.unpacked(transport, run_id, None, versions[run_id]) as folder:
                listings[sha256] = sources.file_contents(folder)
    return {run_id: listings[sha256] for run_id, sha256 in archives.items()}


def _packages(environment: Mapping[str, Any]) -> dict[str, str]:
    return {**environment["packages"], **({"python": environment["python"]} if environment.get("python") else {})}


def _resources(run: Run) -> dict[str, Any]:
    asked = run.job.model_dump(include=_RESOURCES) if run.job else {}
    return {key: value for key, value in leaves(asked) if value not in (None, {})}


def _inputs(run: Run) -> dict[str, str]:
    return {one.path: f"{one.run}:step:{one.step}" if one.checkpoint else one.ref for one in run.inputs}
