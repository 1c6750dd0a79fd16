"""Workers that are not root. They have numeric ids, and a Python in a folder that all can read."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import epochal
import epochal_worker
from tests.support.processes import Process
from tests.support.programs import require_program

WORKER, JOB, VIDEO = 61001, 61002, 61003
RUN_AS = f"{JOB}:{JOB},{VIDEO}"
CAPABILITIES = [f"--{kind}-caps=+chown,+setgid,+setuid" for kind in ("inh", "ambient")]


def as_user(uid, *flags):
    """setpriv itself still has root's rights when it starts a program, so `env` comes between."""
    return [require_program("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *flags, "env"]


@contextmanager
def open_folder():
    """Has `python/bin/epochal`. pytest's own folders, and often its Python, are closed to other users."""
    if os.geteuid():
        pytest.skip("Changing users needs root.")
    with tempfile.TemporaryDirectory(prefix="epochal-users-") as name:
        (folder := Path(name)).chmod(0o755)
        version = "python{}.{}".format(*sys.version_info)
        found = [os.path.realpath(sys.executable), shutil.which(version, path=os.defpath)]
        python = next((own for own in filter(None, found) if _runs(own, "-Ic", "import venv")), None)
        if python is None:
            pytest.skip(f"There is no {version} that other users can run.")
        subprocess.run([python, "-Im", "venv", "--without-pip", folder / "python"], check=True, umask=0o22)
        sources = [Path(package.__file__).parents[1] for package in (epochal, epochal_worker)]
        lines = "".join(f"{path}\n" for path in (*sources, sysconfig.get_path("purelib")))
        (folder / f"python/lib/{version}/site-packages/tested.pth").write_text(lines)
        (script := folder / "python/bin/epochal").write_text(
            f"#!{folder}/python/bin/python\nfrom epochal.cli import main\nmain()\n"
        )
        script.chmod(0o755)
        if not _runs(folder / "python/bin/python", "-Ic", "import epochal_worker, psutil"):
            pytest.skip("Other users cannot read this checkout, or its packages.")
        yield folder


def _runs(*command):
    return subprocess.run([*as_user(JOB), *command], cwd="/", capture_output=True).returncode == 0


def folder_of(uid, path, mode=0o755):
    path.mkdir(parents=True, exist_ok=True)
    os.chown(path, uid, uid)
    path.chmod(mode)
    return path


class UsersWorker(Process):
    """Its jobs' Python has no recipes unless a flag says so, which spares it loading torch."""

    def __init__(self, top, prefix, folder, server, *flags, **env):
        self.folder = folder / "work"
        if not (plain := top / "plain").exists():
            subprocess.run([top / "python/bin/python", "-Im", "venv", "--without-pip", plain], check=True, umask=0o22)
        python = [] if "--python" in flags else ["--python", plain / "bin/python"]
        command = [*prefix, top / "python/bin/epochal", "worker", "--dir", self.folder, *python, *flags]
        variables = {"PATH": os.defpath, "EPOCHAL_URL": server.url, "EPOCHAL_HOME": folder / "home", "COLUMNS": 500}
        variables |= {"EPOCHAL_SYSTEM_SECONDS": 0, "OMP_NUM_THREADS": 1} | env
        super().__init__(command, {name: str(value) for name, value in variables.items()}, folder / "log", cwd="/")

    def start(self):
        super().start().wait_for_output("is waiting for jobs")
        return self

    def refusal(self):
        assert Process.start(self).wait() == 1, self.output
        return self.output
