"""From a job's declarations to the Python that it runs in, with the versions that the server has on record."""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from epochal import Settings
from epochal.internal import JOB_VARIABLE, JobFolder, recognised_secrets, route
from epochal.protocol import secrets
from epochal.protocol.jobs import Assignment
from epochal.protocol.packages import Packages, RecordPackages
from epochal_worker.job import failures, preparing
from epochal_worker.job.environments import declarations, indexes, installed
from epochal_worker.job.environments.cache import Cache
from epochal_worker.job.environments.choosing import Chooser
from epochal_worker.job.environments.declarations import Declaration
from epochal_worker.job.environments.resolving import Resolver
from epochal_worker.job.environments.uv import Uv, UvError
from epochal_worker.job.host import Host

_WORKERS_OWN = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
"""uv compiles nothing, so with the last of these every job would compile torch anew."""
_CHOSEN_HERE = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_NO_CACHE", "UV_LINK_MODE", "UV_PROJECT", "UV_WORKING_DIR")
_NAMES_INDEX = re.compile(r"^[ \t]*(-i|--index-url)", re.MULTILINE)
_AS_BEFORE = "To run with the worker's packages instead, submit with --environment worker."


class Environment(ExitStack):
    """One attempt's, on one node. What it uses stays in the cache until it is closed."""

    def __init__(
        self, host: Host, job: JobFolder, assignment: Assignment, show: Callable[[str], None], tick: Callable[[], None]
    ) -> None:
        super().__init__()
        self._tick = tick
        self._host, self._job, self._assignment, self._show = host, job, assignment, show
        self._given = {**assignment.job.env, **assignment.secrets}
        self._folder = job.path / "environment"
        self._is_built = False
        self.secrets = recognised_secrets(indexes.credentials(os.environ))
        """The host's credentials for indexes, which no output may show."""

    def provide(self) -> None:
        """Call it while the folder holds only the snapshot. What a build writes there is then not an output."""
        job = self._assignment.job
        if not job.command or job.environment == "worker":
            return
        if declaration := declarations.find(self._job.code.resolve(), job.environment, job.command):
            scratch = self._job.path.resolve() / "uv"
            for folder in (scratch, self._folder):
                shutil.rmtree(folder, ignore_errors=True)
            scratch.mkdir()
            try:
                self._provide(declaration, scratch)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def activate(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The job's variables, from those that it would have in the worker's Python. Its own are left as they are."""
        result = indexes.without_credentials(variables)
        if self._folder.exists():
            path = result.get("PATH", os.defpath).split(os.pathsep)
            if self._is_built:
                result = {name: value for name, value in result.items() if name not in _WORKERS_OWN}
                if (self._host.python.parent.parent / "pyvenv.cfg").exists():  # Other folders hold more than Python.
                    path = [folder for folder in path if Path(folder) != self._host.python.parent]
            result |= {"VIRTUAL_ENV": str(self._folder), "PATH": os.pathsep.join([str(self._folder / "bin"), *path])}
            return result | {name: variables[name] for name in self._given if name != "PATH"}
        return result | {name: variables[name] for name in self._given}

    def _provide(self, declaration: Declaration, scratch: Path) -> None:
        settings = Settings()
        home = settings.environments_dir or self._host.environments or self._job.path / "environments"
        store = Cache.open(home.expanduser().resolve(), int(settings.environments_bytes))
        texts = declarations.contents(declaration)
        text, worker = "\n".join(texts.values()), installed.inspect(self._host.python, scratch)
        uv = self._uv(declaration, text, worker.prefix, store, scratch)
        chooser = Chooser(Resolver(uv, declaration, text, worker), declarations.digest(declaration, texts), store, self)
        try:
            with store.locked("uv", self._tick, fcntl.LOCK_SH), declarations.readable_by_uv(declaration, texts):
                resolution, shared = chooser.agree(self._assignment.packages, self._record)
                self._is_built = shared is not None
                chooser.lay_over(self._folder, resolution, shared)
        except (UvError, OSError) as error:
            store.tidy(is_disk_full=failures.is_disk_full(str(error)))
            uv.say(_AS_BEFORE)
            raise
        if shared:
            uv.say(f"The job has only the packages that {declaration.name} asks for. {_AS_BEFORE}")
        if chooser.has_grown:
            store.tidy()

    def _uv(self, declaration: Declaration, text: str, prefix: Path, store: Cache, scratch: Path) -> Uv:
        shareable = preparing.shareable_environment(self._host.transport.token)
        variables = {name: value for name, value in shareable.items() if name not in _WORKERS_OWN} | self._given
        pip = indexes.pip_settings(variables, prefix)
        self.secrets |= recognised_secrets(indexes.credentials({f"PIP_{name}": value for name, value in pip.items()}))
        variables = indexes.for_uv(pip, variables, bool(_NAMES_INDEX.search(text)))
        variables = {name: value for name, value in variables.items() if name not in _CHOSEN_HERE}
        variables |= {
            "UV_CACHE_DIR": str(store.downloads),
            "NO_COLOR": "1",
            "UV_NO_WRAP": "1",
            "GIT_TERMINAL_PROMPT": "0",
        }
        variables[JOB_VARIABLE] = variables["EPOCHAL_HOME"] = str(self._job.path)
        if name := declarations.own_name(declaration):  # A snapshot has no .git to take a version from.
            variables.setdefault(f"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{re.sub(r'[-_.]+', '_', name).upper()}", "0.0.0")
        found = recognised_secrets([*indexes.credentials(variables), *secrets.in_config(variables)])
        hidden = [*self.secrets, *self._assignment.secrets.values(), *found]
        return Uv(
            declaration.name,
            declaration.folder,
            scratch,
            variables,
            indexes.is_off(pip),
            hidden,
            self._show,
            self._tick,
        )

    def _record(self, request: RecordPackages) -> Packages:
        address = route("runs", self._assignment.run.id, "attempts", self._assignment.run.attempt, "packages")
        return Packages.model_validate(self._host.transport.call("PUT", address, request))
