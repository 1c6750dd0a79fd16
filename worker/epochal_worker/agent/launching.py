"""What a job's process starts with: its folder, its command and its environment."""

import json
import logging
import os
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path

from epochal import _job
from epochal._client import download
from epochal._errors import UsageError
from epochal._job import JobFolder
from epochal._transport import Transport, route
from epochal.protocol.jobs import Assignment, Gpu, RecipeInfo, fill_command

_LAUNCHER = ("-P", "-m", "epochal_worker.launch")
_NOT_INHERITED = ("EPOCHAL_ADMIN_TOKEN", "EPOCHAL_DB", "EPOCHAL_STORE", "EPOCHAL_MODE")

log = logging.getLogger(__name__)


def describe_recipes(python: Path) -> dict[str, RecipeInfo]:
    """Asks the jobs' Python, in a process of its own, so that the agent never imports torch."""
    try:
        done = subprocess.run([python, *_LAUNCHER, "--describe"], capture_output=True, text=True, timeout=600)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"Cannot run {python}: {error}. Check --python.") from None
    for line in done.stderr.splitlines()[-5:]:
        log.warning("%s", line)
    if done.returncode:
        log.warning("%s has no recipes, so this worker runs only commands.", python)
        return {}
    return {name: RecipeInfo.model_validate(info) for name, info in json.loads(done.stdout).items()}


def unpack_code(transport: Transport, assignment: Assignment, folder: Path) -> Path:
    """Returns the job's working directory."""
    code = folder / "code"
    code.mkdir(exist_ok=True)
    if assignment.code:
        archive = folder / "code.tar.gz"
        download.fetch(transport, route("runs", assignment.run.id, "code"), assignment.code, archive)
        with tarfile.open(archive) as tar:
            # Links may point anywhere, such as at a data set, but nothing is written outside the folder.
            tar.extractall(code, filter=_stay_inside)
        archive.unlink()
    return code


def _stay_inside(entry: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    return tarfile.tar_filter(entry, folder) if entry.issym() else tarfile.data_filter(entry, folder)


def command(assignment: Assignment, python: Path, folder: Path) -> list[str]:
    if assignment.job.command:
        return fill_command(assignment.job.command, assignment.run.overrides)
    config = folder / "config.json"
    config.write_text(json.dumps(assignment.run.overrides))
    return [str(python), *_LAUNCHER, str(assignment.job.recipe), str(config)]


def environment(assignment: Assignment, python: Path, job: JobFolder, url: str, gpus: Sequence[Gpu]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    return {
        "PYTHONUNBUFFERED": "1",
        **inherited,
        "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)]),
        "PWD": str(job.path / "code"),
        "EPOCHAL_TOKEN": assignment.token,
        **assignment.job.env,
        **assignment.secrets,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As NVML numbers them.
        "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.index) for gpu in gpus),
        "EPOCHAL_URL": url,
        "EPOCHAL_HOME": str(job.path),
        "EPOCHAL_RUN_ID": assignment.run.id,
        "EPOCHAL_ATTEMPT": str(assignment.run.attempt),
        _job.VARIABLE: str(job.path),
    }
