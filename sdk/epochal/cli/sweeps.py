"""The command that starts, lists, shows and cancels sweeps."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from typer import BadParameter, Exit

from epochal import ApiError, SweepHandle
from epochal.cli import connect, listed, output
from epochal.cli.arguments import JsonFlag, LimitOption, argument, option
from epochal.cli.secrets import tell_sources
from epochal.protocol.sweeps import Sweep, SweepSummary, Trial


def sweep(
    what: Annotated[str, argument("FILE", "A sweep file, or the word list, show or cancel.")],
    id: Annotated[str | None, argument("[SWEEP]", "The sweep's id, after show or cancel.")] = None,
    project: Annotated[
        str | None, option("--project -p NAME", "The project to list, or to use in place of the file's.")
    ] = None,
    follow: Annotated[bool, option("--follow -f", "Report its trials, and exit with 0 only if it finishes.")] = False,
    limit: LimitOption = 50,
    as_json: JsonFlag = False,
) -> None:
    """Start a sweep, which searches a config with many jobs, and print its id. Or list, show or cancel sweeps.

    epochal sweep FILE

    epochal sweep list

    epochal sweep show SWEEP

    epochal sweep cancel SWEEP
    """
    if (what in ("show", "cancel")) != (id is not None):
        raise BadParameter("give a file, `list`, `show SWEEP` or `cancel SWEEP`.")
    if what == "list":
        empty = "No sweeps yet. Start one with: epochal sweep FILE"
        output.print_list(listed("/sweeps", project=project), SweepSummary, _sweep_table, as_json, empty, limit)
        return
    handle = _start(Path(what), project) if id is None else connect().sweep(id)
    if what == "cancel":
        handle.cancel()
    if id is None and not as_json:
        print(handle.id, flush=True)
    if follow:
        _follow(handle)
    found = handle._read()
    if as_json:
        output.print_json(found.model_dump(mode="json"))
    elif what == "show":
        _show(found, handle.url)
    elif follow:
        output.tell(f"Sweep {found.id} is {found.status}: {_progress(found)}.", *_best(found))
    elif what == "cancel":
        print(f"Sweep {id} has been told to stop." if found.status == "running" else f"Sweep {id} is {found.status}.")
    if follow and found.status != ("cancelled" if what == "cancel" else "finished"):
        raise Exit(1)


def _start(path: Path, project: str | None) -> SweepHandle:
    from epochal.cli.sweep_file import SweepFile  # So that `epochal --help` loads no YAML parser.

    file = SweepFile(path)
    request = file.request
    request.project = project or request.project
    try:
        handle = connect()._submit_sweep(request, None if request.command is None else Path.cwd())
    except ApiError as error:
        if error.code != "invalid" or not error.field or (project and error.field == "project"):
            raise
        file.refuse(error.field, str(error).removeprefix(f"{error.field}: "))
    tell_sources(request.secrets, handle._read().stored_secrets if request.secrets else {}, request.project)
    output.tell(f"Started {request.total} trials, at most {request.parallel} at a time: {handle.url}")
    return handle


def _follow(handle: SweepHandle) -> None:
    told: set[object] = set()

    def show(found: Sweep) -> None:
        news: dict[object, str] = {text: f"Warning: {text}" for text in found.warnings}
        for trial in found.trials:
            if trial.status != "queued":
                news[trial.number, trial.status] = _news(found, trial)
            elif trial.reason and not trial.reason.startswith("Waiting"):
                news[trial.reason] = trial.reason
        for key in [key for key in news if key not in told]:
            output.tell(news[key])
        told.update(news)

    try:
        handle._watch(show)
    except KeyboardInterrupt:
        output.tell(f"\nThe sweep goes on. Stop it with: epochal sweep cancel {handle.id}")
        raise Exit(130) from None


def _news(found: Sweep, trial: Trial) -> str:
    head = f"Trial {trial.number}/{found.total} {trial.status}"
    if trial.status == "running":
        return f"{head}: {_settings(trial)}"
    score = "" if trial.score is None else f", {found.metric} {output.number(trial.score)}"
    return f"{head}{score}. {trial.reason or ''}".rstrip()


def _value(value: Any) -> str:
    if isinstance(value, float):
        return output.number(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _settings(trial: Trial) -> str:
    return " ".join(f"{name}={_value(value)}" for name, value in trial.parameters.items())


def _progress(found: SweepSummary) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in found.counts.items())
    return f"{counts or 'none'} of {found.total}"


def _best(found: Sweep) -> list[str]:
    if (best := found.best) is None:
        return ["There is no best checkpoint."]
    trial = next(trial for trial in found.trials if trial.run == best.run)
    score = output.number(best.metrics[found.metric])
    return [
        f"Best checkpoint: {found.metric} {score} at step {best.step} of trial {trial.number} ({_settings(trial)})",
        f"Download it with: epochal download {best.run} {best.id}",
    ]


def _show(found: Sweep, url: str) -> None:
    facts: list[Sequence[object]] = [
        ["Sweep", f"{found.id} in {found.project}, by {found.owner}"],
        ["Name", found.name if found.name != found.id else None],
        ["Status", output.status(found.status)],
        ["Job", found.recipe or shlex.join(found.command or [])],
        ["Search", f"{found.method}, for the {found.mode} of {found.metric}"],
        ["Trials", f"{_progress(found)}, at most {found.parallel} at a time"],
        *(["Warning", warning] for warning in found.warnings),
        ["Page", url],
    ]
    rows = [
        [t.number, t.run, output.status(t.status), t.score, *map(_value, t.parameters.values()), t.reason]
        for t in found.trials
    ]
    out = output.console()
    out.print(output.facts(facts))
    if rows:
        headers = ["Trial", "Run", "Status", found.metric, *found.parameters, "Why"]
        out.print("", output.table(headers, rows), "", *map(output.plain, _best(found)), sep="\n", soft_wrap=False)


def _sweep_table(sweeps: list[SweepSummary]) -> Table:
    rows = []
    for s in sweeps:
        best = None if s.score is None else f"{s.metric} {output.number(s.score)}"
        rows.append([s.id, s.name, s.project, output.status(s.status), _progress(s), best, s.created])
    return output.table(["Sweep", "Name", "Project", "Status", "Trials", "Best", "Created"], rows, spare=[6, 2])
