"""Commands that describe one run, or set several side by side."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from rich.text import Text

from epochal import UsageError
from epochal.cli import connect, find_ids, find_run, output, usage
from epochal.cli.arguments import JsonFlag, RunArgument, argument, option
from epochal.protocol import SYSTEM_PREFIX
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.packages import Packages
from epochal.protocol.runs import Attempt, Job, Run
from epochal.protocol.settings import leaves
from epochal.protocol.usage import Timeline

_COLUMNS, _LINES = 80, 40
_LABEL_COLUMNS = len("Environment  ")
_COMPARED_ROWS = 30
_All = Annotated[bool, option("--all -a", "Leave nothing out.")]


class _Fact(NamedTuple):
    label: str
    value: object
    lines: int = 1
    """The most that it gets on one screen."""


def show(run: RunArgument, everything: _All = False, as_json: JsonFlag = False) -> None:
    """Show a run on one screen: its state, resources, config, metrics, attempts, mishaps and kept checkpoints."""
    handle = find_run(run)
    info, out = handle._info, output.console()
    if as_json:
        output.print_json(info.model_dump(mode="json"))
        return
    width = None if everything else out.width if out.is_terminal else _COLUMNS
    attempts = list(map(Attempt.model_validate, handle.attempts()))
    timeline = Timeline.model_validate(handle.timeline())
    events = [entry for entry in timeline.entries if entry.notable]
    facts = _facts(info, attempts, timeline, handle.url)
    rows = [(fact.label, _fitted(fact, width)) for fact in facts]
    is_cut = any(
        text.plain.count("…") > str(fact.value).count("…") for fact, (_, text) in zip(facts, rows, strict=True)
    )
    config = [[key, _json(value)] for key, value in leaves(info.config)]
    metrics = _metrics(info, everything)
    kept = [checkpoint._info for checkpoint in handle.checkpoints()]
    counts = {"config keys": len(config), "metrics": len(metrics), "attempts": len(attempts), "checkpoints": len(kept)}
    counts["events"] = len(events)
    # Each table has a blank line and a heading, and the last remark has a blank line and may take two.
    room = _LINES - sum(text.plain.count("\n") + 1 for _, text in rows) - 2 * sum(map(bool, counts.values())) - 3
    shown = counts if everything else _share(counts, room)
    tables = [
        output.table(["Config", "Value"], config[: shown["config keys"]], clip_to=width),
        output.table(["Metric", "Last", "Min", "Max", "Points", "Step"], metrics[: shown["metrics"]], clip_to=width),
        output.table(*_attempts(attempts, shown["attempts"]), spare=[1, 2, 4], clip_to=width),
        usage.entry_table(events[len(events) - shown["events"] :], width),
        output.checkpoint_table(_foremost(kept, shown["checkpoints"]), width),
    ]
    for label, text in rows:
        for number, line in enumerate(text.split("\n")):
            out.print(Text(("" if number else label).ljust(_LABEL_COLUMNS)) + line, soft_wrap=True)
    for table in tables:
        if table.row_count:
            out.print("", table)
    counts["metrics"] = len(info.summary)
    left = [f"{count - shown[what]:,} {what}" for what, count in counts.items() if count > shown[what]]
    if left or is_cut:
        out.print(f"\nNot shown: {', '.join(left)}." if left else "", "Add --all to see everything.", sep="\n")


def _share(counts: Mapping[str, int], room: int) -> dict[str, int]:
    """Each gets a row in turn, and at least one."""
    shown = {what: min(count, 1) for what, count in counts.items()}
    while wanting := [what for what in counts if shown[what] < counts[what]][: max(0, room - sum(shown.values()))]:
        shown.update({what: shown[what] + 1 for what in wanting})
    return shown


def _fitted(fact: _Fact, width: int | None) -> Text:
    text = fact.value if isinstance(fact.value, Text) else output.plain(fact.value)
    if width is None or fact.label == "Page":  # A link must stay whole.
        return text
    room = max(10, width - _LABEL_COLUMNS)
    lines = list(text.wrap(output.console(), room, overflow="fold"))
    if fact.label == "Error" and len(lines) > fact.lines:  # A traceback ends with what went wrong.
        last = text.split("\n")[-1].wrap(output.console(), room, overflow="fold")
        start = len(lines) - max(len(last), fact.lines - 1)
        lines = [Text("…"), *lines[start:]] if start else lines
    if len(lines) > fact.lines:
        lines[fact.lines - 1].truncate(room - 1)
        lines[fact.lines - 1].append("…")
    return Text("\n").join(lines[: fact.lines])


def _facts(run: Run, attempts: Sequence[Attempt], timeline: Timeline, url: str) -> list[_Fact]:
    source = run.forked_from
    hosts = [node.host for node in attempts[-1].nodes if node.host] if attempts else []
    inputs = [
        f"{one.path}={one.ref}"
        + f" (step {one.step})" * (one.step is not None)
        + f" (v{one.version})" * (one.version is not None)
        for one in run.inputs
    ]
    facts = [
        _Fact("Run", f"{run.id} in {run.project}, by {run.owner}", 2),
        _Fact("Name", run.name if run.name != run.id else None),
        _Fact("Status", output.status(run.status)),
        _Fact("Time", timeline.goodput is not None and usage.summary(timeline), 2),
        _Fact("Waiting", run.waiting, 3),
        _Fact("Cause", run.cause),
        _Fact("Error", run.error and run.error.removeprefix("Error: ").rstrip(), 4),
        *(_job_facts(run.job, attempts[-1].packages if attempts else None) if run.job else ()),
        _Fact("Inputs", ", ".join(inputs), 2),
        _Fact("Hosts", len(hosts) > 1 and ", ".join(hosts)),
        _Fact("Forked from", source and (source.run if source.step is None else f"{source.run} at step {source.step}")),
        _Fact("Commit", run.commit),
        _Fact("Summary", ", ".join(f"{key}={_rounded(value)}" for key, value in leaves(run.results)), 3),
        _Fact("Tags", ", ".join(run.tags)),
        _Fact("Policy", run.policy.model_dump_json(exclude_none=True) if run.policy else "none: everything is kept"),
        _Fact("Dropped", run.dropped and f"{run.dropped:,} bad values"),
        _Fact("Warning", "\n".join(run.warnings), 3),
        _Fact("Page", url),
    ]
    return [fact for fact in facts if fact.value]


def _job_facts(job: Job, packages: Packages | None) -> list[_Fact]:
    gpus = (
        "no GPU"
        if not job.gpus
        else f"{job.gpus} of a GPU"
        if job.gpus < 1
        else f"{job.gpus} GPU{'s' * (job.gpus > 1)}"
    )
    resources = [
        f"{job.nodes} nodes with {gpus} each" if job.nodes > 1 else f"1 node with {gpus}",
        f"queue {job.queue}",
        f"priority {job.priority}",
        job.timeout and f"timeout {output.duration(job.timeout)}",
        job.retries and f"retries {job.retries}",
        job.preemptible and "preemptible",
        job.stall and f"stall {output.duration(job.stall)}",
        job.on_nan != "continue" and f"{job.on_nan} on NaN",
    ]
    used = packages and f"{'built from' if packages.built else 'the worker satisfies'} {packages.source}"
    return [
        _Fact("Job", job.recipe or shlex.join(job.command or [])),
        _Fact("Resources", ", ".join(str(part) for part in resources if part), 2),
        _Fact("Environment", f"{job.environment} ({used})" if used else job.environment),
        _Fact("After", ", ".join(job.after)),
    ]


def _rounded(value: object) -> str:
    return output.number(value) if isinstance(value, float) else _json(value)


def _metrics(run: Run, with_system: bool) -> list[list[object]]:
    ranked = [rule.metric for rule in run.policy.best] if run.policy else []
    names = _by_interest(list(run.summary), ranked, with_system)
    return [[name, s.last, s.min, s.max, s.count, s.last_step] for name in names for s in [run.summary[name]]]


def _by_interest(names: Sequence[str], ranked: Sequence[str], with_system: bool) -> list[str]:
    """What checkpoints are ranked by, then losses and scores, then the rest with the shortest paths first."""

    def place(name: str) -> tuple[object, ...]:
        is_result = re.search(r"loss|acc|^(val|eval|test)", name)
        return name not in ranked, name.startswith(SYSTEM_PREFIX), not is_result, len(re.findall("[/.]", name)), name

    return sorted((name for name in names if with_system or not name.startswith(SYSTEM_PREFIX)), key=place)


def _attempts(attempts: Sequence[Attempt], count: int) -> tuple[list[str], list[list[object]]]:
    """The newest. If the code has changed, each says which version it ran."""
    versions = list(dict.fromkeys(attempt.code for attempt in attempts if attempt.code))
    headers = ["Attempt", "Started", "Time", "Host", "From step", "Outcome", "Cause"] + ["Code"] * (len(versions) > 1)
    rows: list[list[object]] = [
        [
            *(a.number, a.started, output.duration(a.duration)),
            f"{a.host or ''} +{len(a.nodes) - 1}" if len(a.nodes) > 1 else a.host,
            *(a.restored_step, a.outcome, a.cause, a.code and f"v{versions.index(a.code) + 1}"),
        ]
        for a in attempts[len(attempts) - count :]
    ]
    return headers, [row[: len(headers)] for row in rows]


def _foremost(kept: Sequence[Checkpoint], count: int) -> list[Checkpoint]:
    """The newest, and then the best, in their own order."""

    def place(index: int) -> tuple[bool, bool, int]:
        return index < len(kept) - 1, not any(why.startswith("best:") for why in kept[index].kept_by), -index

    return [kept[index] for index in sorted(sorted(range(len(kept)), key=place)[:count])]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def compare(
    runs: Annotated[list[str], argument("RUN RUN ...", "Their names, their ids, or the ids' starts.")],
    everything: _All = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what differs between runs in config, code, packages and resources, and their metrics side by side."""
    if len(runs) < 2:
        raise UsageError("Name two or more runs to compare.")
    found = connect().compare(*find_ids(runs))
    if as_json:
        output.print_json(found)
        return
    ids = [run["id"] for run in found["runs"]]
    last = {
        name: {run_id: _result(summary) for run_id, summary in found["metrics"][name].items()}
        for name in _by_interest(list(found["metrics"]), (), everything)
    }
    sections: dict[str, Mapping[str, Mapping[str, Any]]] = {
        "Config": _each(found["config"], _json),
        "Code": _each(found["code"], _brief),
        "Files": _each(found["files"], _brief),
        "Packages": found["packages"],
        "Resources": _each(found["resources"], str),
        "Inputs": found["inputs"],
        "Metrics: last (min to max)": last,
    }
    rows: list[list[object]] = [["Name", *(run["name"] for run in found["runs"])]]
    rows.append(["Status", *(output.status(run["status"]) for run in found["runs"])])
    blank = [""] * len(ids)
    for title, section in sections.items():
        keys = list(section)[: None if everything else _COMPARED_ROWS]
        rows += [["", *blank], [Text(title, "bold"), *blank]] if keys else []
        rows += [[f"  {key}", *(section[key].get(run_id, "-") for run_id in ids)] for key in keys]
        rows += [[f"  and {len(section) - len(keys):,} more (--all)", *blank]] * (len(keys) < len(section))
    output.console().print(output.table(["Run", *ids], rows))
    if same := [name.lower() for name in ("Config", "Code", "Packages", "Resources") if not sections[name]]:
        print(f"\nNo difference on record in: {', '.join(same)}.")


def _each(section: Mapping[str, Mapping[str, Any]], spell: Callable[[Any], str]) -> dict[str, dict[str, str]]:
    return {key: {run_id: spell(value) for run_id, value in values.items()} for key, values in section.items()}


def _brief(value: str | list[str]) -> str:
    """A hash by its start, and a command as it is typed."""
    if isinstance(value, list):
        return shlex.join(value)
    return value[:10] if re.fullmatch("[0-9a-f]{40,}", value) else value


def _result(summary: Mapping[str, Any]) -> str:
    last, least, most = (output.number(float(summary[key])) for key in ("last", "min", "max"))
    return last if least == most else f"{last} ({least} to {most})"
