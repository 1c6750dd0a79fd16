"""Has uv choose a version of each package: from what the worker's Python has if that will do, or from the indexes."""

import json
import os
import re
import string
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from epochal import UsageError
from epochal.protocol.base import Reply
from epochal_worker.job.environments import declarations, indexes, installed
from epochal_worker.job.environments.declarations import Declaration
from epochal_worker.job.environments.installed import Python, is_git, releases
from epochal_worker.job.environments.uv import Uv, UvError

_ON_FIRST_INDEX = re.compile(r"`([\w.-]+)`\s+was\s+found\s+on\s+(\S+),\s+but\s+not")
LATER_INDEXES = ["--index-strategy", "unsafe-first-match"]
"""Still each index in its order. A later one is asked only when the earlier ones have no version that fits."""
_PARTIAL = ("https://download.pytorch.org/", "file://")


class Local(Reply):
    """A package in a folder. It is installed for each job, and never cached."""

    name: str
    path: str
    """From the snapshot's root, unless it is outside."""
    editable: bool


class Resolution(Reply):
    python: Path
    is_satisfied: bool = False
    """The worker's Python has all of it."""
    requirements: Sequence[str] = ()
    locked: str | None = None
    """A lock's requirements for all platforms. They stand in for `requirements`, unless it is satisfied."""
    local: Sequence[Local] = ()
    options: Sequence[str] = ()


@dataclass(frozen=True)
class Resolver:
    uv: Uv
    declaration: Declaration
    text: str
    """Of all the declarations."""
    worker: Python

    def resolve(self, pinned: Sequence[str], preferred: Sequence[str]) -> Resolution:
        """The packages in `pinned` get those versions, and those in `preferred` keep theirs if they still fit."""
        python = self._python()
        if self.declaration.is_lock:
            locked = self._export(python)
            exported = [self.uv.file("locked.txt", [locked.locked or ""]), "--no-deps"]
            found = self._from_worker(python, exported, locked.local)
            return found or locked
        sources: list[object] = [*self.declaration.sources, *self.pins(pinned)]
        sources += ["-c", self.uv.file("poetry.txt", releases(declarations.poetry_pins(self.declaration)))]
        kept = ["-c", self.uv.file("kept.txt", releases(line for line in preferred if not is_git(line)))]
        if found := self._from_worker(python, [*sources, *kept], []):
            return found
        self.uv.say(f"Resolving {self.declaration.name}.")
        versions = {
            **indexes.in_folders(self.uv.variables),
            **self.worker.installed.versions,
            **dict(_split(line) for line in preferred if not is_git(line)),
        }
        # The worker's torch is known to work with its driver. It and the SDK's bounds give way only if they must.
        torch = releases([f"torch=={versions['torch']}"]) if "torch" in versions else []
        sdk = [f"{need.name}{need.specifier}" for need in installed.sdk_needs()]
        for wishes in [] if pinned else [torch + sdk, torch, sdk] if torch else [sdk]:
            with suppress(_NoSolution):
                wished = [*sources, "-c", self.uv.file("wishes.txt", wishes)]
                return self._from_indexes(python, wished, versions, pinned, is_last=False)
        return self._from_indexes(python, sources, versions, pinned, is_last=True)

    def pins(self, requirements: Sequence[str], flag: Sequence[str] = ()) -> list[str]:
        """The arguments that hold uv to these versions. `flag` comes before a file of requirements."""
        commits = [self._with_user(line) for line in requirements if is_git(line)]
        versions = self.uv.file("pins.txt", releases(line for line in requirements if not is_git(line)))
        if not commits:
            return ["-c", versions]
        # Only an override can replace a branch, and it drops the extras. So what those had brought is asked for.
        return [*flag, versions, "--overrides", self.uv.file("commits.txt", commits)]

    def _with_user(self, requirement: str) -> str:
        """A record has no credentials. Those for a repository are where the declarations name it."""
        start, _, rest = requirement.partition("://")
        repository = re.escape(rest.rpartition("@")[0])
        user = re.search(rf"://([^/\s]+@){repository}", self.text)
        return f"{start}://{string.Template(user[1]).safe_substitute(self.uv.variables)}{rest}" if user else requirement

    def _python(self) -> Path:
        wanted = declarations.requires_python(self.declaration)
        try:
            if SpecifierSet(wanted).contains(self.worker.version):
                return self.worker.path
        except InvalidSpecifier:
            raise UsageError(f"{self.declaration.name} has requires-python {wanted!r}, which is not valid.") from None
        self.uv.say(f"The worker has Python {self.worker.version}, and {self.declaration.name} asks for {wanted}.")
        self.uv.run("venv", "--quiet", "--clear", "--no-project", "--python", wanted, self.uv.scratch / "python")
        return (self.uv.scratch / "python/bin/python").resolve()

    def _export(self, python: Path) -> Resolution:
        export = [
            "export",
            "--quiet",
            "--frozen",
            "--no-header",
            "--python",
            python,
            "--project",
            self.declaration.project,
        ]
        listed, locked = self.uv.scratch / "pylock.toml", self.uv.scratch / "exported.txt"
        self.uv.run(*export, "--format", "pylock.toml", "-o", listed)
        local = self._local(declarations.setting(listed, "packages") or [], self.declaration.folder)
        left_out = [f"--no-emit-package={name}" for name in ("epochal", *(package.name for package in local))]
        self.uv.run(*export, *left_out, "--no-annotate", "-o", locked)
        return Resolution(python=python, locked=locked.read_text("utf-8"), local=local)

    def _from_worker(self, python: Path, sources: Sequence[object], local: Sequence[Local]) -> Resolution | None:
        """With no network."""
        if python != self.worker.path:
            return None
        if not (wheels := self.uv.scratch / "installed").exists():
            wheels.mkdir()
            self.worker.installed.write_stand_ins(wheels)
        offline = ["--no-build-isolation", "-f", wheels.as_uri()]
        try:
            found = self._compile(
                self.uv.without_indexes(), python, [*sources, *offline], self.worker.installed.versions
            )
        except UvError:
            return None
        found = self._judged(found.model_copy(update={"local": local or found.local}))
        return found if found.is_satisfied else None

    def _from_indexes(
        self, python: Path, sources: list[object], versions: Mapping[str, str], pinned: Sequence[str], is_last: bool
    ) -> Resolution:
        exact = [*pinned, *declarations.poetry_pins(self.declaration)]
        exact += [f"{name}==" for name in ("torch", *(need.name for need in installed.sdk_needs()))]  # None is private.
        try:
            try:
                return self._judged(self._compile(self.uv, python, sources, versions))
            except UvError as error:
                if "UV_INDEX_STRATEGY" in self.uv.variables or not may_look_further(error.output, self.text, exact):
                    raise
            found = self._compile(self.uv, python, [*sources, *LATER_INDEXES], versions)
            return self._judged(found.model_copy(update={"options": LATER_INDEXES}))
        except UvError as error:
            if error.has_no_solution and not is_last:
                raise _NoSolution from None
            self.uv.show(error.output)
            raise

    def _compile(self, uv: Uv, python: Path, arguments: Sequence[object], preferred: Mapping[str, str]) -> Resolution:
        """uv prefers the versions that it finds in the file that it is to write."""
        entries = [f"[[packages]]\nname = {json.dumps(n)}\nversion = {json.dumps(v)}" for n, v in preferred.items()]
        uv.file("pylock.toml", ['lock-version = "1.0"', 'created-by = "epochal"', *(entries or ["packages = []"])])
        uv.pip("compile", python, *arguments, "--quiet", "-o", uv.scratch / "pylock.toml", is_quiet=True)
        packages = declarations.setting(uv.scratch / "pylock.toml", "packages") or []
        requirements = [_requirement(package) for package in packages if "directory" not in package]
        is_from_file = any("archive" in package for package in packages)  # Its version says nothing of its content.
        local = self._local(packages, uv.scratch)
        return Resolution(python=python, requirements=requirements, local=local, is_satisfied=not is_from_file)

    def _judged(self, found: Resolution) -> Resolution:
        """A worker that has a copy of one of the job's own packages will not do, as that copy could be imported."""
        has = self.worker.installed
        own = [canonicalize_name(declarations.own_name(self.declaration) or ""), *(p.name for p in found.local)]
        is_satisfied = (
            found.is_satisfied
            and found.python == self.worker.path
            and not has.versions.keys() & own
            and all(self._has(line) for line in found.requirements)
        )
        return found.model_copy(update={"is_satisfied": is_satisfied})

    def _has(self, requirement: str) -> bool:
        has, (name, version) = self.worker.installed, _split(requirement)
        return name in has.versions and (has.versions[name] == version or has.requirement(name) == requirement)

    def _local(self, packages: Sequence[Mapping[str, Any]], base: Path) -> list[Local]:
        found, root = [], self.declaration.root
        for package in packages:
            if (folder := package.get("directory")) and package["name"] != "epochal":
                path = Path(os.path.normpath(base / folder["path"]))
                path = path.relative_to(root) if path.is_relative_to(root) else path
                found.append(Local(name=package["name"], path=str(path), editable=folder.get("editable", False)))
        return found


class _NoSolution(Exception):
    pass


def may_look_further(complaint: str, declared: str, pinned: Sequence[str]) -> bool:
    """Whether later indexes may be asked for a package of which the first has no fitting version.

    Anyone can publish a private package's name with a higher version. So they may only if the version is given
    exactly, or if the first index is of a kind that holds a few versions of common packages.
    """
    exact = {
        canonicalize_name(name)
        for name in re.findall(r"([\w.-]+)(?:\[.*?\])? *==(?![ \w.]*\*)", "\n".join([declared, *pinned]))
    }
    found = _ON_FIRST_INDEX.findall(complaint)
    return bool(found) and all(name in exact or url.startswith(_PARTIAL) for name, url in found)


def _requirement(package: Mapping[str, Any]) -> str:
    if vcs := package.get("vcs"):
        return installed.git_requirement(package["name"], vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
    return f"{package['name']}=={package['version']}"


def _split(requirement: str) -> tuple[str, str]:
    name, version = re.split("==| @ ", requirement, maxsplit=1)
    return name, version
