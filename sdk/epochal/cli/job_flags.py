"""The flags that `submit`, `rerun`, `resume` and `update` share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from epochal.cli import arguments
from epochal.cli.arguments import option

JobFlags = dict[str, Any]
"""Those that were given, as keywords of `Client.submit`."""
_Command = Callable[..., None]
_List = list[str] | None


def _read(
    gpus: Annotated[
        float | None, option("--gpus N", "How many GPUs it needs on each node, or a share of one: 0.25.")
    ] = None,
    nodes: Annotated[int | None, option("--nodes N", "How many hosts it runs on at once.")] = None,
    environment: Annotated[
        str | None,
        option("--environment auto|worker|PATH", "Packages: as the code declares, the worker's, or from a file."),
    ] = None,
    queue: Annotated[str | None, option("--queue NAME", "The queue to wait in, or a worker's name.")] = None,
    priority: Annotated[int | None, option("--priority N", "Higher goes first, and stops preemptible jobs.")] = None,
    preemptible: Annotated[
        bool | None,
        option("--preemptible/--no-preemptible", "Save and yield to higher priority, or `--no-preemptible`."),
    ] = None,
    after: Annotated[_List, option("--after RUN", "Start once that run has finished, or `none`. Repeatable.")] = None,
    inputs: Annotated[
        _List,
        option("--input PATH=REF", "Put `RUN:SELECTOR`, `@alias` or `ARTIFACT:VERSION` there. Repeatable."),
    ] = None,
    retries: Annotated[int | None, option("--retries N", "How often to try again when its own code fails.")] = None,
    timeout: Annotated[
        str | None, option("--timeout TIME", "Each attempt's limit: seconds, or 90m, 12h, 7d, or `none`.")
    ] = None,
    grace: Annotated[
        str | None, option("--grace TIME", "The time between being told to stop and being killed.")
    ] = None,
    stall: Annotated[
        str | None, option("--stall TIME", "Restart it after so long without progress, or `none`.")
    ] = None,
    on_nan: Annotated[str | None, option("--on-nan continue|stop|rollback", "What follows a divergence.")] = None,
    rollback_set: Annotated[
        _List,
        option("--rollback-set KEY=VALUE", "What a rollback sets, as `lr=1e-4` or `lr=*0.5`, or `none`. Repeatable."),
    ] = None,
    rollbacks: Annotated[int | None, option("--rollbacks N", "How often to roll back without healing.")] = None,
    env: Annotated[_List, option("--env NAME=VALUE", "A variable that the run shows. Repeatable.")] = None,
    secret: Annotated[
        _List, option("--secret NAME", "A variable of this shell, or else a stored secret. Masked. Repeatable.")
    ] = None,
    outputs: Annotated[
        _List, option("--outputs GLOB", "The written files to keep, in place of all, or `none`. Repeatable.")
    ] = None,
) -> JobFlags:
    flags = {
        "gpus": gpus,
        "nodes": nodes,
        "environment": environment,
        "queue": queue,
        "priority": priority,
        "after": [] if after == ["none"] else after or None,
        "inputs": inputs or None,
        "retries": retries,
        "grace": arguments.seconds(grace, "--grace"),
        "preemptible": preemptible,
        "on_nan": on_nan,
        "rollback_set": {} if rollback_set == ["none"] else arguments.config(rollback_set or []) or None,
        "rollbacks": rollbacks,
        "env": arguments.variables(env or []) or None,
        "secrets": arguments.secrets(secret or []) or None,
        "outputs": outputs or None,
    }
    given: JobFlags = {key: value for key, value in flags.items() if value is not None}
    for name, limit in (("timeout", timeout), ("stall", stall)):
        if limit is not None:
            given[name] = None if limit == "none" else arguments.seconds(limit, f"--{name}")
    return given


def takes_job_flags(**defaults: object) -> Callable[[_Command], _Command]:
    """Show Typer the flags in place of the command's parameter `job`, which gets those that have a value."""
    flags = inspect.signature(_read).parameters
    shown = [flag.replace(kind=flag.KEYWORD_ONLY, default=defaults.get(name)) for name, flag in flags.items()]

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            job = _read(**{name: given.pop(name) for name in flags})
            command(**given, job=job)

        own = inspect.signature(command)
        parameters = [one for each in own.parameters.values() for one in (shown if each.name == "job" else [each])]
        with_flags.__dict__["__signature__"] = own.replace(parameters=parameters)
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate
