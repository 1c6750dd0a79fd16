"""One job's own virtual environment: an empty one that sees the packages of a shared one.

What the job installs, and its own package, land here and go with its folder.
"""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from epochal_worker.job.environments.building import SDK
from epochal_worker.job.environments.installed import Installed, Python, site_packages
from epochal_worker.job.environments.uv import Uv, program

_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys
import {module} as module

if __name__ == "__main__":
    sys.exit(module.{function}())
"""
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "fabric", "ipython", "jupyter", "papermill", "pytest")
"""The host's own would run the job's code with the host's packages."""
_UNDECLARED = """#!/bin/sh
echo "epochal: No package of the job has {name}. Declare one that does, or submit with --environment worker." >&2
exit 127
"""


def over_built(folder: Path, shared: Path, worker: Python) -> None:
    site = site_packages(shared)
    (folder / site.relative_to(shared)).mkdir(parents=True)
    (folder / "bin").mkdir()
    for entry in [*shared.iterdir(), *(shared / "bin").iterdir(), *(shared / "lib").iterdir()]:
        if (own := folder / entry.relative_to(shared)).exists() or entry.name in (SDK, ".lock"):
            continue
        if entry.is_symlink() or (entry.is_file() and entry.stat().st_size < 1 << 20):
            shutil.copy(entry, own, follow_symlinks=False)  # Its scripts run the Python that is next to them.
        else:
            own.symlink_to(entry)
    _see(folder, [site, shared / SDK])
    _add_scripts(folder, {"epochal": "epochal.cli:main"})
    for name in _LAUNCHERS:
        if not os.path.lexists(script := folder / "bin" / name) and (
            worker.path.with_name(name).exists() or shutil.which(name)
        ):
            script.write_text(_UNDECLARED.format(name=name))
            script.chmod(0o755)


def over_worker(folder: Path, worker: Python, uv: Uv) -> None:
    uv.run("venv", "--quiet", "--no-project", "--python", worker.path, folder)
    _see(folder, worker.installed.folders)
    _add_scripts(folder, _scripts(worker.installed))


def _scripts(installed: Installed) -> dict[str, str]:
    points = (point for distribution in installed.distributions.values() for point in distribution.entry_points)
    return {point.name: f"{point.module}:{point.attr}" for point in points if point.group == "console_scripts"}


def _see(folder: Path, others: Iterable[Path]) -> None:
    """Python reads these files in the order of their names, so the job's own packages come first."""
    lines = (f"import site; site.addsitedir({str(other)!a})\n" for other in others)
    (site_packages(folder) / "~epochal.pth").write_text("".join(lines))


def _add_scripts(folder: Path, scripts: Mapping[str, str]) -> None:
    """There is always a `pip`, or a job's would be the worker's."""
    python = shlex.quote(str(folder / "bin/python"))
    for name, target in {**dict.fromkeys(("pip", "pip3"), "pip._internal.cli.main:main"), **scripts}.items():
        if not os.path.lexists(script := folder / "bin" / name):
            module, _, function = target.partition(":")
            script.write_text(_SCRIPT.format(python=python, module=module, function=function), "utf-8")
            script.chmod(0o755)
    if not os.path.lexists(folder / "bin/uv"):
        (folder / "bin/uv").symlink_to(program())
