"""Commands that start, stop and place jobs."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from rich.table import Table

from epochal import NotFoundError, RunHandle, UsageError
from epochal._transport import route
from epochal.cli import arguments, connect, listed, output
from epochal.cli.arguments import JsonFlag, RunArgument, argument, option
from epochal.cli.runs import follow_to_the_end
from epochal.protocol.base import suggest
from epochal.protocol.jobs import DrainWorker, Worker

_Follow = Annotated[
    bool,
    option("--follow -f", "Print the job's output, and exit with 0 only if it finishes. Ctrl-C leaves it running."),
]
_Name = Annotated[str | None, option("--name TEXT", "The new run's name.", "its id")]
_Worker = Annotated[str, argument("WORKER", "The worker's name or id.")]


def submit(
    words: Annotated[
        list[str] | None, argument("JOB", "Either `RECIPE KEY=VALUE ...` or `KEY=VALUE ... -- COMMAND ...`")
    ] = None,
    project: Annotated[str, option("--project -p NAME", "The project, which its first run makes.")] = "default",
    name: _Name = None,
    tag: Annotated[list[str] | None, option("--tag TEXT", "A tag for the run. Repeatable.")] = None,
    group: Annotated[str | None, option("--group TEXT", "A label for runs that belong together.")] = None,
    gpus: Annotated[float, option("--gpus N", "How many GPUs it needs on each node, or a share of one: 0.25.")] = 0,
    nodes: Annotated[int, option("--nodes N", "How many hosts it runs on at once.")] = 1,
    environment: Annotated[
        str, option("--environment auto|worker|PATH", "Packages: as the code declares, the worker's, or from a file.")
    ] = "auto",
    queue: Annotated[str, option("--queue NAME", "The queue to wait in, or a worker's name.")] = "default",
    priority: Annotated[int, option("--priority N", "Higher goes first. It stops no running job.")] = 0,
    retries: Annotated[int, option("--retries N", "How often to try again when its own code fails.")] = 0,
    timeout: Annotated[str | None, option("--timeout TIME", "Each attempt's limit: seconds, or 90m, 12h, 7d.")] = None,
    grace: Annotated[str, option("--grace TIME", "The time between being told to stop and being killed.")] = "60",
    env: Annotated[list[str] | None, option("--env NAME=VALUE", "A variable that the run shows. Repeatable.")] = None,
    secret: Annotated[
        list[str] | None, option("--secret NAME", "A variable of this shell to pass on, masked. Repeatable.")
    ] = None,
    keep_last: Annotated[int | None, option("--keep-last N", "Keep the N latest checkpoints.")] = None,
    keep_best: Annotated[
        list[str] | None,
        option("--keep-best METRIC:MODE[:K]", "Keep the K best checkpoints, by min or max. Repeatable."),
    ] = None,
    outputs: Annotated[
        list[str] | None, option("--outputs GLOB", "The written files to keep, or `none`. Repeatable.", "all")
    ] = None,
    after: Annotated[list[str] | None, option("--after RUN", "Start once that run has finished. Repeatable.")] = None,
    inputs: Annotated[
        list[str] | None, option("--input PATH=REF", "Put a checkpoint there: `RUN:SELECTOR` or `@alias`. Repeatable.")
    ] = None,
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
        env=arguments.variables(env or []),
        secrets=arguments.secrets(secret or []),
        gpus=gpus,
        nodes=nodes,
        environment=environment,
        queue=queue,
        priority=priority,
        retries=retries,
        timeout=arguments.seconds(timeout, "--timeout"),
        grace=arguments.seconds(grace, "--grace") or 0,
        outputs=outputs or None,
        after=after or None,
        inputs=inputs or None,
    )
    _announce(handle, follow)


def _announce(handle: RunHandle, follow: bool) -> None:
    print(handle.id, flush=True)
    output.tell(f"Queued: {handle.url}")
    if (waiting := handle._info.waiting) and not waiting.startswith("Waiting for a worker with"):
        output.tell(waiting)
    if follow:
        follow_to_the_end(handle)


def cancel(run: RunArgument) -> None:
    """Stop a run. A job first gets its grace period, to save a checkpoint."""
    status = connect().run(run).cancel()._info.status
    print(f"Run {run} has been told to stop." if status == "running" else f"Run {run} is {status}.")


def resume(run: RunArgument, follow: _Follow = False) -> None:
    """Queue an ended job again. It goes on from its newest checkpoint."""
    _announce(connect().run(run).resume(), follow)


def fork(
    run: RunArgument,
    words: Annotated[
        list[str] | None, argument("CHANGES", "A checkpoint's selector, then `KEY=VALUE ...`. Both are optional.")
    ] = None,
    name: _Name = None,
    part: Annotated[list[str] | None, option("--part NAME", "Load only this part, such as model. Repeatable.")] = None,
    follow: _Follow = False,
) -> None:
    """Start a new run from a checkpoint, by default the latest, with its history and a changed config."""
    words = words or []
    selector = words.pop(0) if words and "=" not in words[0] else "latest"
    _announce(connect().run(run).fork(selector, name=name, config=arguments.config(words), parts=part or None), follow)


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
    if worker.paused:
        return f"paused: {worker.paused}"
    return "draining" if worker.draining else "busy" if worker.running else "idle"


def drain(worker: _Worker, undo: Annotated[bool, option("--undo", "Let it take jobs again.")] = False) -> None:
    """Let a worker finish the jobs that it has, and take no more."""
    transport = connect()._transport
    address = route("workers", _find_worker(worker, online=True), "drain")
    transport.call("POST", address, DrainWorker(drain=not undo))
    print(f"Worker {worker} takes jobs again." if undo else f"Worker {worker} is draining.")


def forget(worker: _Worker) -> None:
    """Take a worker that is gone for good off the list."""
    connect()._transport.call("DELETE", route("workers", _find_worker(worker, online=False)))
    print(f"Worker {worker} is forgotten.")


def _find_worker(word: str, online: bool) -> str:
    among = [found for found in map(Worker.model_validate, listed("/workers")) if found.online == online]
    named = [found.id for found in among if word in (found.name, found.id)]
    if not named:
        hint = suggest(word, {w.name for w in among}) if among else "`epochal workers` lists them."
        raise NotFoundError(f"No worker named {word!r} is {'online' if online else 'offline'}. {hint}")
    if len(named) > 1:
        raise UsageError(f"Several workers are named {word!r}. Use an id: {', '.join(named)}.")
    return named[0]
