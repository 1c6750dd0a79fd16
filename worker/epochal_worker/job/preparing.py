"""What a job's process starts with: its folder, its command and its environment."""

import json
import math
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from epochal.internal import JOB_VARIABLE, JobFolder, Transport, download_file, exposure, route, unpack_code
from epochal.protocol.jobs import Assignment
from epochal.protocol.settings import fill_command
from epochal_worker import launch
from epochal_worker.job import diverged, inputs, outputs
from epochal_worker.job.host import Host

_PRIVATE = (
    *("EPOCHAL_TOKEN", "EPOCHAL_TOKEN_FILE", "EPOCHAL_ADMIN_TOKEN", "EPOCHAL_DB", "EPOCHAL_STORE", "EPOCHAL_SMTP_URL"),
    *("EPOCHAL_SECRET_KEY", "EPOCHAL_SECRET_KEY_FILE", "EPOCHAL_OIDC_CLIENT_SECRET"),
)
_NOT_INHERITED = ("EPOCHAL_MODE", "RANK", "WORLD_SIZE", "LOCAL_RANK", "GROUP_WORLD_SIZE")


def download(
    transport: Transport,
    assignment: Assignment,
    job: JobFolder,
    tick: Callable[[], None],
    build: Callable[[], None],
    say: Callable[[str], None],
) -> None:
    """Download the job's code, `build` from it, and add its inputs and earlier outputs. `tick` may raise to stop."""
    tick()
    (job.path / outputs.PREPARING).touch()
    shutil.rmtree(code := job.code, ignore_errors=True)  # An outage may have cut an earlier try.
    code.mkdir()
    if assignment.code:
        archive = job.path / "code.tar.gz"
        download_file(transport, route("runs", assignment.run.id, "code"), assignment.code, archive, lambda _: tick())
        unpack_code(archive, code)
        archive.unlink()
    build()
    inputs.download(transport, assignment.run, code, tick)
    if moved := outputs.put_back(transport, assignment.run, job, tick):
        named = ", ".join(moved[:5]) + f" and {len(moved) - 5} more" * (len(moved) > 5)
        say(f"epochal: The run had diverged when it wrote {named}. They are now in {diverged.FOLDER}/.\n")


def command(assignment: Assignment, python: Path, folder: Path) -> list[str]:
    if assignment.job.command:
        return fill_command(assignment.job.command, assignment.run.overrides, assignment.run.spellings)
    config = folder / "config.json"
    config.write_text(json.dumps(assignment.run.overrides))
    count, nodes = max(1, math.ceil(assignment.job.gpus)), ["--several-nodes"] * (assignment.job.nodes > 1)
    ranks = ["--ranks", str(count), *nodes] if count > 1 or nodes else []
    return [str(python), *launch.ARGUMENTS, *ranks, str(assignment.job.recipe), str(config)]


def shareable_environment(token: str | None) -> dict[str, str]:
    """The worker's own, without Epochal's credentials and any other variable that holds `token`."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper() not in _PRIVATE and not exposure.holds(value, token)
    }


def environment(assignment: Assignment, host: Host, folder: Path) -> dict[str, str]:
    shareable = shareable_environment(host.transport.token)
    return {
        "PYTHONUNBUFFERED": "1",
        **{name: value for name, value in shareable.items() if name not in _NOT_INHERITED},
        "PATH": os.pathsep.join([*_python_folders(host.python, folder), os.environ.get("PATH", os.defpath)]),
        "PWD": str(folder / "code"),
        "EPOCHAL_TOKEN": assignment.token,
        **assignment.job.env,
        **assignment.secrets,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As NVML numbers them.
        "EPOCHAL_GPUS": str(math.ceil(assignment.job.gpus)),
        "EPOCHAL_URL": host.transport.url,
        "EPOCHAL_HOME": str(folder),
        "EPOCHAL_RUN_ID": assignment.run.id,
        "EPOCHAL_ATTEMPT": str(assignment.run.attempt),
        JOB_VARIABLE: str(folder),
    }


def _python_folders(python: Path, folder: Path) -> list[str]:
    """Next to /usr/bin/python3.12, `python` may be missing and `python3` another version. Scripts then stand in."""
    wrong = [name for name in ("python", "python3") if python.with_name(name).resolve() != python.resolve()]
    if not wrong:
        return [str(python.parent)]
    stand_ins = folder / "bin"
    stand_ins.mkdir(exist_ok=True)
    for name in wrong:
        (stand_ins / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n')
        (stand_ins / name).chmod(0o755)
    return [str(stand_ins), str(python.parent)]
