"""Chooses among the worker's Python, a cached environment and a new one, in step with the server's record."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from epochal import EpochalError
from epochal.protocol.packages import Packages, RecordPackages
from epochal_worker.job.environments import building, declarations, overlay
from epochal_worker.job.environments.building import Built
from epochal_worker.job.environments.cache import Altered, Cache
from epochal_worker.job.environments.installed import is_git, own_packages, releases, site_packages
from epochal_worker.job.environments.resolving import Resolution, Resolver
from epochal_worker.job.environments.uv import UvError

FRESH_SECONDS = 86_400
"""How long new jobs take a resolution of the same declarations, and do not look for newer versions."""


class Chooser:
    def __init__(self, resolver: Resolver, digest: str, store: Cache, held: ExitStack) -> None:
        self._resolver, self._digest, self._store, self._held = resolver, digest, store, held
        self._uv, self._declaration, self._worker = resolver.uv, resolver.declaration, resolver.worker
        self.has_grown = False
        named = re.findall(r"\$\{(\w+)\}", resolver.text)
        settings = sorted(item for item in self._uv.variables.items() if item[0].startswith("UV_") or item[0] in named)
        packages = [*self._worker.installed.records, *own_packages().records]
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
        """Also returns the built environment, if one is needed. Only versions that did install are recorded."""
        earlier = recorded.requirements if recorded else []
        pinned, preferred = (earlier, []) if recorded and recorded.digest == self._digest else ([], earlier)
        for _ in range(2):
            recalled = self._recall(key := self._key(releases(pinned), releases(preferred)), bool(pinned))
            resolution = recalled or self._resolver.resolve(pinned, preferred)
            if resolution.is_satisfied:
                shared, built = None, Built(python=self._worker.version, requirements=[*resolution.requirements])
            else:
                shared, built = self._environment(resolution)
            self._store.remember(self._key(releases(built.requirements), []), resolution)
            if not recalled:
                self._store.remember(key, resolution)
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

    def _recall(self, key: str, is_pinned: bool) -> Resolution | None:
        if is_pinned:
            return self._store.recall(key, math.inf)
        found = self._store.recall(key, FRESH_SECONDS)
        commits = (line.rpartition("@")[2][:7] for line in found.requirements if is_git(line)) if found else ()
        return found if all(commit in self._resolver.text for commit in commits) else None  # A branch may have moved.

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
            self._uv.run("cache", "clean", "--quiet", *altered.args)
        try:
            return add()
        except Altered as altered:
            raise EpochalError(f"A running job keeps changing files of {', '.join(altered.args)}.") from None

    def lay_over(self, folder: Path, resolution: Resolution, shared: Path | None) -> None:
        """Make the job's own environment, if it needs one, and install its own packages there."""
        root, project = self._declaration.root, self._declaration.project
        listed = {root / package.path: package.editable for package in resolution.local}
        name = declarations.own_name(self._declaration)
        is_implied = project not in listed and name is not None
        if shared:
            overlay.over_built(folder, shared, self._worker)
        elif listed or is_implied:
            overlay.over_worker(folder, self._worker, self._uv)
        if listed or is_implied:
            self._uv.say("Installing the job's own code as a package.")
        if listed:
            self._install_own(folder / "bin/python", listed)
        if project and is_implied:
            try:
                self._install_own(folder / "bin/python", {project: True})
            except UvError:
                if shared and declarations.is_in_src(project, name or ""):
                    raise
                self._uv.say("The project itself could not be installed. The job runs from its folder without that.")

    def _install_own(self, python: Path, packages: Mapping[Path, bool]) -> None:
        """`packages` says of each folder whether it is to be editable.

        uv would set the build backend up anew each time, which takes seconds. So the common ones are cached.
        """
        words = [word for path, editable in packages.items() for word in (*["-e"] * editable, path)]
        if needs := declarations.common_backends(packages):
            with suppress(UvError, Altered):
                key = self._key(python.resolve(), needs)
                build = partial(building.build_backends, self._uv, python.resolve(), needs)
                with self._store.locked(f"backends-{key[:2]}", self._uv.tick):
                    tools, _ = self._store.take(key, self._held) or self._store.add(key, build, self._held)
                uv = replace(self._uv, variables={**self._uv.variables, "PYTHONPATH": str(site_packages(tools))})
                uv.pip("install", python, "--no-deps", "--no-build-isolation", *words)
                return
            self._uv.say("Trying that in an isolated build.")
        self._uv.pip("install", python, "--no-deps", *words)
