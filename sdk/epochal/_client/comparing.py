"""What differs between runs."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from epochal._client import sources
from epochal._client.replies import Comparison, MetricSummary
from epochal._transport import Transport, route
from epochal.protocol.jobs import CodeVersion
from epochal.protocol.runs import Attempt, Run
from epochal.protocol.settings import leaves

_RESOURCES = {"gpus", "nodes", "queue", "environment", "timeout", "retries", "env"}


def compare(transport: Transport, ids: Sequence[str]) -> Comparison:
    replies = {run_id: transport.call("GET", route("runs", run_id)) for run_id in ids}
    runs = {run_id: Run.model_validate(reply) for run_id, reply in replies.items()}
    versions = {run_id: sources.version(transport, run_id) for run_id in runs}
    attempts = {i: list(map(Attempt.model_validate, transport.items(route("runs", i, "attempts")))) for i in runs}
    metrics: dict[str, dict[str, MetricSummary]] = {}
    for run_id, run in runs.items():
        for name, summary in run.summary.items():
            metrics.setdefault(name, {})[run_id] = cast(MetricSummary, summary.model_dump(mode="json"))
    return {
        "runs": [run.model_dump(include={"id", "name", "project", "status"}) for run in runs.values()],
        "config": differences({i: dict(leaves(run.config)) for i, run in runs.items()}),
        "code": differences({i: _code(run, versions[i], attempts[i]) for i, run in runs.items()}),
        "files": differences(_files(transport, versions)),
        "packages": differences({i: found for i in runs if (found := _packages(attempts[i]))}),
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


def _code(run: Run, code: CodeVersion, attempts: Sequence[Attempt]) -> dict[str, Any]:
    environment = (attempts[-1].environment if attempts else None) or {}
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


def _packages(attempts: Sequence[Attempt]) -> dict[str, str]:
    """Of the newest attempt that lists any: what its script found installed, over what its worker resolved."""
    for attempt in reversed(attempts):
        reported, found = attempt.environment or {}, {}
        for line in attempt.packages.requirements if attempt.packages else ():
            name, *version = re.split(r"\s*(?:==|@)\s*", line, maxsplit=1)
            found[_normal(name)] = "".join(version)
        found |= {_normal(name): version for name, version in reported.get("packages", {}).items()}
        if found:
            python = reported.get("python") or (attempt.packages and attempt.packages.python)
            return found | ({"python": python} if python else {})
    return {}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _resources(run: Run) -> dict[str, Any]:
    asked = run.job.model_dump(include=_RESOURCES) if run.job else {}
    return {key: value for key, value in leaves(asked) if value not in (None, {})}


def _inputs(run: Run) -> dict[str, str]:
    versions = {one.path: f"{one.artifact}:v{one.version}" for one in run.inputs if one.version is not None}
    return {one.path: f"{one.run}:step:{one.step}" if one.checkpoint else one.ref for one in run.inputs} | versions
