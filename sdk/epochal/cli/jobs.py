"""Commands that start, stop and place jobs."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from rich.table import Table

from epochal import ApiError, EpochalError, NotFoundError, RunHandle, UsageError
from epochal._transport import route
from epochal.cli import arguments, connect, find_ids, find_run, listed, output
from epochal.cli.arguments import JsonFlag, RunArgument, argument, option
from epochal.cli.job_flags import JobFlags, takes_job_flags
from epochal.cli.runs import follow_to_the_end
from epochal.cli.secrets import tell_sources
from epochal.protocol.base import suggest
from epochal.protocol.jobs import DrainWorker, Worker
from epochal.protocol.runs import Run

_Follow = Annotated[
    bool,
    option("--follow -f", "Print the job's output, and exit with 0 only if it finishes. Ctrl-C leaves it running."),
]
_Name = Annotated[str | None, option("--name TEXT", "The new run's name.", "its id")]
_Worker = Annotated[str, argument("WORKER", "The worker's name or id.")]
_Tags = Annotated[list[str] | None, option("--tag TEXT", "A tag for the run. Repeatable.")]
_Group = Annotated[str | None, option("--group TEXT", "A label for runs that belong together.")]
_KeepLast = Annotated[int | None, option("--keep-last N", "Keep the N latest checkpoints.")]
_KeepBest = Annotated[
    list[str] | None, option("--keep-best METRIC:MODE[:K]", "Keep the K best checkpoints, by min or max. Repeatable.")
]
_Code = Annotated[Path | None, option("--code DIR", "Run a new snapshot of this folder.", "the same code")]
_Unset = Annotated[list[str] | None, option("--unset NAME", "A variable, secret or input to remove. Repeatable.")]


@takes_job_flags(gpus=0, nodes=1, environment="auto", queue="default", priority=0, retries=0, grace="60")
def submit(
    words: Annotated[
        list[str] | None, argument("JOB", "Either `RECIPE KEY=VALUE ...` or `KEY=VALUE ... -- COMMAND ...`")
    ] = None,
    *,
    project: Annotated[str, option("--project -p NAME", "The project, which its first run makes.")] = "default",
    name: _Name = None,
    tag: _Tags = None,
    group: _Group = None,
    job: JobFlags,
    keep_last: _KeepLast = None,
    keep_best: _KeepBest = None,
    follow: _Follow = False,
) -> None:
    """Queue a recipe, or a command that runs in a snapshot of this folder, and print the run's id.

    Each KEY=VALUE sets a key of the config, and dots nest keys: `optimizer.name=adam`. A value is read as JSON if it
    can be, and otherwise as text: `lr=1e-3`, `hidden=[64,64]`, `shuffle=true`, `tag=wide`.

    epochal submit classify lr=0.003 epochs=10

    epochal submit --gpus 1 lr=0.003 -- python train.py --lr {config.lr}

    epochal submit lora.r=16 -- python train.py {overrides}
    """
    recipe, settings, command = arguments.job(words or [], sys.argv)
    handle = connect().submit(
        recipe,
        command=command,
        code=None if command is None else Path.cwd(),
        project=project,
        name=name,
        config=arguments.config(settings),
        tags=tag,
        group=group,
        policy=arguments.policy(keep_last, keep_best or []),
        **job,
    )
    _announce(handle, follow, job)


def _check_may_start(run: Run) -> None:
    """A job ends at once if it comes after a run that has failed."""
    if run.status in ("failed", "cancelled"):
        raise EpochalError(f"Run {run.id} is {run.status}. {run.error or ''}".strip())


def _tell_secrets(run: Run, job: JobFlags) -> None:
    if run.job:
        tell_sources(job.get("secrets") or (), run.job.stored_secrets, run.project)


def _announce(handle: RunHandle, follow: bool, job: JobFlags) -> None:
    print(handle.id, flush=True)
    _check_may_start(handle._info)
    _tell_secrets(handle._info, job)
    output.tell(f"Queued: {handle.url}")
    if (waiting := handle._info.waiting) and not waiting.startswith("Waiting for a worker with"):
        output.tell(waiting)
    if follow:
        follow_to_the_end(handle)


@takes_job_flags()
def rerun(
    run: RunArgument,
    words: Annotated[list[str] | None, argument("[KEY=VALUE ...]", "What to change in the config.")] = None,
    *,
    code: _Code = None,
    name: Annotated[str | None, option("--name TEXT", "The new run's name.", "NAME-rerun")] = None,
    tag: _Tags = None,
    group: _Group = None,
    job: JobFlags,
    unset: _Unset = None,
    keep_last: _KeepLast = None,
    keep_best: _KeepBest = None,
    follow: _Follow = False,
) -> None:
    """Queue a new job with the same code, packages, secrets and settings, but for those given, and print its id.

    epochal rerun baseline lr=0.001 --gpus 2

    epochal rerun baseline --code .
    """
    source = find_run(run)
    handle = source.rerun(
        config=arguments.config(words or []),
        code=code,
        name=name,
        tags=tag or None,
        group=group,
        unset=unset or None,
        policy=arguments.policy(keep_last, keep_best or []),
        **job,
    )
    if origin := source._info.forked_from:
        output.tell(f"It starts from the beginning, whereas {source.id} was forked from {origin.run}.")
    _announce(handle, follow, job)


@takes_job_flags()
def resume(
    run: RunArgument, *, code: _Code = None, job: JobFlags, unset: _Unset = None, follow: _Follow = False
) -> None:
    """Queue an ended job again. It goes on from its newest checkpoint, with fixed code or other resources if given.

    epochal resume baseline --code . --gpus 2
    """
    _announce(find_run(run).resume(code=code, unset=unset or None, **job), follow, job)


@takes_job_flags()
def update(
    run: RunArgument,
    *,
    name: Annotated[str | None, option("--name TEXT", "A new name.")] = None,
    tag: Annotated[list[str] | None, option("--tag TEXT", "A tag to add. Repeatable.")] = None,
    untag: Annotated[list[str] | None, option("--untag TEXT", "A tag to remove. Repeatable.")] = None,
    group: _Group = None,
    job: JobFlags,
    unset: _Unset = None,
) -> None:
    """Change a queued job's priority, queue or resources, or any run's name and tags.

    epochal update baseline --priority 10
    """
    labels = {"name": name, "add_tags": tag or None, "remove_tags": untag or None, "group": group}
    changes = {key: value for key, value in {**labels, "unset": unset or None}.items() if value is not None} | job
    if not changes:
        raise UsageError("Say what to change, as in --priority 10 or --name baseline.")
    info = find_run(run).update(**changes)._info
    if job.keys() & {"after", "inputs"}:
        _check_may_start(info)
    print(f"Run {info.id} is updated.")
    _tell_secrets(info, job)
    if info.job and info.waiting:
        output.tell(info.waiting)


def cancel(runs: Annotated[list[str], argument("RUN ...", "Their names, their ids, or the ids' starts.")]) -> None:
    """Stop runs. A job first gets its grace period, to save a checkpoint. If one cannot be found, none is stopped."""
    client = connect()
    handles = [client.run(run_id) for run_id in find_ids(runs, strict=True)]
    refusals = []
    # Those that wait go first, or one of them would start on the GPUs that another has just left.
    for handle in sorted(handles, key=lambda handle: handle._info.status != "queued"):
        try:
            status = handle.cancel()._info.status
        except ApiError as error:
            refusals.append(str(error))
        else:
            print(f"Run {handle.id} has been told to stop." if status == "running" else f"Run {handle.id} is {status}.")
    if refusals:
        raise EpochalError(" ".join(refusals))


def queue(project: arguments.ProjectFilter = None, limit: arguments.LimitOption = 0, as_json: JsonFlag = False) -> None:
    """List the running jobs, and then the waiting ones by priority and age, each with why it waits."""
    output.print_list(connect()._queue(project), Run, _queue_table, as_json, "No job is running or waiting.", limit)


def _queue_table(found: list[Run]) -> Table:
    rows = [
        [
            *(run.id, run.name if run.name != run.id else None, run.project, run.owner, output.status(run.status)),
            *(run.job.queue, run.job.priority, output.gpus(run.job)),
            run.waiting or f"On {run.host} for {output.duration(run.duration)}{', stopping' * run.cancel_requested}.",
        ]
        for run in found
        if run.job
    ]
    headers = ["Run", "Name", "Project", "Owner", "Status", "Queue", "Priority", "GPUs", "Where, or why not"]
    same = [index for index in (2, 3, 5, 6) if len({row[index] for row in rows}) == 1]
    return output.table(headers, rows, spare=list(dict.fromkeys([*same, 3, 2])), wrapped=8)


def fork(
    run: RunArgument,
    words: Annotated[
        list[str] | None, argument("CHANGES", "A checkpoint's selector, then `KEY=VALUE ...`. Both are optional.")
    ] = None,
    name: _Name = None,
    part: Annotated[list[str] | None, option("--part NAME", "Load only this part, such as model. Repeatable.")] = None,
    secret: Annotated[
        list[str] | None, option("--secret NAME", "Your own, in place of the job's of that name. Repeatable.")
    ] = None,
    follow: _Follow = False,
) -> None:
    """Start a new run from a checkpoint, by default the latest, with its history and a changed config."""
    words = words or []
    selector = words.pop(0) if words and "=" not in words[0] else "latest"
    config, secrets = arguments.config(words), arguments.secrets(secret or [])
    handle = find_run(run).fork(selector, name=name, config=config, parts=part or None, secrets=secrets or None)
    _announce(handle, follow, {"secrets": secrets})


def workers(as_json: JsonFlag = False) -> None:
    """List the workers, with their state, queues, GPUs and jobs."""
    empty = "No worker has connected yet. Start one with: epochal worker"
    output.print_list(listed("/workers"), Worker, _worker_table, as_json, empty)


def _worker_table(found: list[Worker]) -> Table:
    rows = [[w.name, _state(w), ", ".join(w.queues), _gpus(w), " ".join(w.running)] for w in found]
    return output.table(["Worker", "State", "Queues", "GPUs", "Running"], rows)


def _gpus(worker: Worker) -> str:
    if worker.slurm:
        return f"Slurm's ({worker.pending} pending)"
    return ", ".join(f"{count} x {name}" for name, count in Counter(g["name"] for g in worker.gpus).items()) or "none"


def _state(worker: Worker) -> str:
    if not worker.online:
        return f"offline since {output.moment(worker.last_seen)}"
    if worker.set_aside:
        return f"set aside: {worker.set_aside}"
    if worker.paused:
        return f"paused: {worker.paused}"
    return "draining" if worker.draining else "busy" if worker.running else "idle"


def drain(worker: _Worker, undo: Annotated[bool, option("--undo", "Let it take jobs again.")] = False) -> None:
    """Let a worker finish the jobs that it has, and take no more."""
    transport = connect()._transport
    address = route("workers", _find_worker(worker, online=True), "drain")
    transport.call("POST", address, DrainWorker(drain=not undo))
    print(f"Worker {worker} takes jobs again." if undo else f"Worker {worker} is draining.")


def clear(worker: _Worker) -> None:
    """Let a worker that was set aside for failing jobs take jobs again."""
    connect()._transport.call("POST", route("workers", _find_worker(worker), "clear"))
    print(f"Worker {worker} is cleared.")


def forget(worker: _Worker) -> None:
    """Take a worker that is gone for good off the list."""
    connect()._transport.call("DELETE", route("workers", _find_worker(worker, online=False)))
    print(f"Worker {worker} is forgotten.")


def _find_worker(word: str, online: bool | None = None) -> str:
    among = [found for found in map(Worker.model_validate, listed("/workers")) if online in (None, found.online)]
    named = [found.id for found in among if word in (found.name, found.id)]
    if not named:
        hint = suggest(word, {w.name for w in among}) if among else "`epochal workers` lists them."
        state = {None: "known", True: "online", False: "offline"}[online]
        raise NotFoundError(f"No worker named {word!r} is {state}. {hint}")
    if len(named) > 1:
        raise UsageError(f"Several workers are named {word!r}. Use an id: {', '.join(named)}.")
    return named[0]
