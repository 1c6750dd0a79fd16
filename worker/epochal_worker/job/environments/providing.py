"""From a job's declarations to the Python that it runs in, with the versions that the server has on record."""

import errno
import fcntl
import hashlib
import math
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from epochal import EpochalError, Settings
from epochal.internal import JOB_VARIABLE, JobFolder, recognised_secrets, route
from epochal.protocol import secrets
from epochal.protocol.jobs import Assignment
from epochal.protocol.packages import Packages, RecordPackages
from epochal_worker.job import preparing
from epochal_worker.job.environments import building, declarations, indexes, installed, overlay
from epochal_worker.job.environments.building import Built
from epochal_worker.job.environments.cache import Altered, Cache
from epochal_worker.job.environments.declarations import Declaration
from epochal_worker.job.environments.installed import is_git, releases
from epochal_worker.job.environments.resolving import Resolution, Resolver
from epochal_worker.job.environments.uv import Uv, UvError
from epochal_worker.job.host import Host

FRESH_SECONDS = 86_400
"""How long new jobs take a resolution of the same declarations, and do not look for newer versions."""
_WORKERS_OWN = ("PYTHONPATH", "PYTHONHOME")
_CHOSEN_HERE = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_NO_CACHE", "UV_LINK_MODE", "UV_PROJECT", "UV_WORKING_DIR")
_NAMES_INDEX = re.compile(r"^[ \t]*(-i|--index-url)", re.MULTILINE)
_NO_SPACE = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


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
        store = Cache.open(home.expanduser().resolve(), settings.environments_bytes)
        texts = declarations.contents(declaration)
        text, worker = "\n".join(texts.values()), installed.inspect(self._host.python, scratch)
        uv = self._uv(declaration, text, worker.prefix, store, scratch)
        steps = _Steps(Resolver(uv, declaration, text, worker), declarations.digest(declaration, texts), store, self)
        try:
            with store.locked("uv", self._tick, fcntl.LOCK_SH), declarations.readable_by_uv(texts):
                resolution, shared = steps.agree(self._assignment.packages, self._record)
                self._is_built = shared is not None
                steps.lay_over(self._folder, resolution, shared)
        except (UvError, OSError) as error:
            store.tidy(is_disk_full=any(words in str(error) for words in _NO_SPACE))
            raise
        if steps.has_grown:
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
        variables[JOB_VARIABLE] = str(self._job.path)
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


class _Steps:
    def __init__(self, resolver: Resolver, digest: str, store: Cache, held: ExitStack) -> None:
        self._resolver, self._digest, self._store, self._held = resolver, digest, store, held
        self._uv, self._declaration, self._worker = resolver.uv, resolver.declaration, resolver.worker
        self.has_grown = False
        named = re.findall(r"\$\{(\w+)\}", resolver.text)
        settings = sorted(item for item in self._uv.variables.items() if item[0].startswith("UV_") or item[0] in named)
        packages = [*self._worker.installed.records, *building.own_packages().records]
        self._origin = (
            digest,
            settings,
            self._uv.no_index,
            self._worker.path,
            self._worker.version,
            sorted({*packages}),
        )

    def agree(
        self, recorded: Packages | None, record: Callable[[RecordPackages], Packages]
    ) -> tuple[Resolution, Path | None]:
        """Also returns the built environment, if one is needed. Versions are recorded once they are known to install."""
        earlier = recorded.requirements if recorded else []
        pinned, preferred = (earlier, []) if recorded and recorded.digest == self._digest else ([], earlier)
        for _ in range(2):
            resolution = self._resolve(pinned, preferred)
            if resolution.is_satisfied:
                shared, built = None, Built(python=self._worker.version, requirements=[*resolution.requirements])
            else:
                shared, built = self._environment(resolution)
            self._store.remember(self._key(releases(built.requirements), []), resolution)
            source, mine = self._declaration.name[-200:], built.requirements
            winner = record(
                RecordPackages(
                    source=source, digest=self._digest, python=built.python, built=bool(shared), requirements=mine
                )
            )
            if releases(winner.requirements) in (releases(mine), releases(pinned)):
                break
            self._uv.say("The job already has other versions on record, and takes those.")
            pinned, preferred = winner.requirements, []
        if shared is None:
            self._uv.say(f"The worker's Python has the packages of {self._declaration.name}.")
        elif built.warning:
            self._uv.say(built.warning)
        return resolution, shared

    def _key(self, *parts: object) -> str:
        return hashlib.sha256(ascii((self._origin, parts)).encode()).hexdigest()[:32]

    def _resolve(self, pinned: Sequence[str], preferred: Sequence[str]) -> Resolution:
        key = self._key(releases(pinned), releases(preferred))
        if found := self._store.recall(key, math.inf if pinned else FRESH_SECONDS):
            commits = (line.rpartition("@")[2][:7] for line in found.requirements if is_git(line))
            if pinned or all(commit in self._resolver.text for commit in commits):  # A branch may have moved.
                return found
        found = self._resolver.resolve(pinned, preferred)
        self._store.remember(key, found)
        return found

    def _environment(self, resolution: Resolution) -> tuple[Path, Built]:
        key, name = self._key(resolution.python, *resolution.requirements), self._declaration.name
        announce = cache(partial(self._uv.say, f"Waiting for another job to build the environment of {name}."))

        def wait() -> None:
            self._uv.tick()
            announce()

        if not (found := self._store.take(key, self._held)):
            with self._store.locked(key[:3], wait):
                if not (found := self._store.take(key, self._held)):
                    return self._build(key, resolution)
        self._uv.say(f"Using the cached environment of {name}.")
        return found

    def _build(self, key: str, resolution: Resolution) -> tuple[Path, Built]:
        self._uv.say(f"Building the environment of {self._declaration.name}.")
        self.has_grown = True
        add = partial(self._store.add, key, partial(building.build, self._resolver, resolution), self._held)
        try:
            return add()
        except Altered as altered:
            self._uv.say(f"A job has changed files of {', '.join(altered.args)}. Fetching them again.")
            self._uv.run("cache", "clean", "--quiet", "--force", *altered.args)
        try:
            return add()
        except Altered as altered:
            raise EpochalError(f"A running job keeps changing files of {', '.join(altered.args)}.") from None

    def lay_over(self, folder: Path, resolution: Resolution, shared: Path | None) -> None:
        """Make the job's own environment, if it needs one, and install its own packages there."""
        root, project = self._declaration.root, self._declaration.project
        listed = {root / package.path: package.editable for package in resolution.local}
        is_implied = project not in listed and declarations.own_name(self._declaration) is not None
        if shared:
            overlay.over_built(folder, shared)
        elif listed or is_implied:
            overlay.over_worker(folder, self._worker, self._uv)
        install = partial(self._uv.pip, "install", folder / "bin/python", "--no-deps")
        if listed:
            install(*(word for path, editable in listed.items() for word in (*["-e"] * editable, path)))
        if is_implied:
            try:
                install("-e", project)
            except UvError:
                if shared:
                    raise
                self._uv.say("The project itself could not be installed. The job runs from its folder without that.")
