"""What is installed in a Python."""

import json
import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from epochal import EpochalError
from epochal_worker.job.environments.indexes import without_user

_PROBE = "import json, sys; print(json.dumps(['%d.%d.%d' % sys.version_info[:3], sys.prefix, sys.path]))"
_FIELDS = ("Requires-Dist", "Provides-Extra")


@dataclass(frozen=True)
class Installed:
    folders: tuple[Path, ...]

    @cached_property
    def records(self) -> list[Path]:
        found = []
        for folder in self.folders:
            with suppress(OSError):
                names = sorted(os.listdir(folder))  # noqa: PTH208 (A Path for each entry is slow.)
                found += [folder / name for name in names if name.endswith((".dist-info", ".egg-info"))]
        return found

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """By name. Of two with one name, the first on the path is the one that is imported."""
        return {canonicalize_name(path.stem.partition("-")[0]): PathDistribution(path) for path in self.records[::-1]}

    @cached_property
    def versions(self) -> dict[str, str]:
        found = {}
        for name, distribution in self.distributions.items():
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
            if version := re.search(r"^Version: *(\S+)", text, re.MULTILINE):
                with suppress(InvalidVersion):
                    found[name] = str(Version(version[1]))
        return found

    def requirement(self, name: str) -> str:
        origin = json.loads(self.distributions[name].read_text("direct_url.json") or "{}")
        if commit := origin.get("vcs_info", {}).get("commit_id"):
            return git_requirement(name, origin["url"], commit, origin.get("subdirectory"))
        return f"{name}=={self.versions[name]}"

    def write_stand_ins(self, folder: Path) -> None:
        """Wheels with nothing but metadata. Resolving against them shows which installed packages a job needs."""
        for name, version in self.versions.items():
            distribution = self.distributions[name]
            text = distribution.read_text("METADATA") or ""
            fields = [line for line in text.partition("\n\n")[0].splitlines() if line.startswith(_FIELDS)]
            fields = fields if text else [f"Requires-Dist: {line}" for line in distribution.requires or ()]
            stem = f"{name.replace('-', '_')}-{version}"
            with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
                head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
                wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join([*head, *fields, ""]))


@dataclass(frozen=True)
class Python:
    path: Path
    version: str
    prefix: Path
    installed: Installed


def inspect(python: Path, empty_folder: Path) -> Python:
    done = subprocess.run([python, "-c", _PROBE], cwd=empty_folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise EpochalError(f"{python} does not start: {done.stderr[-1000:]}")
    version, prefix, folders = json.loads(done.stdout.splitlines()[-1])
    return Python(python, version, Path(prefix), Installed(tuple(map(Path, filter(None, folders)))))


def own_packages() -> Installed:
    """Those of the process that supervises the job."""
    return Installed(tuple(map(Path, filter(None, sys.path))))


def sdk_needs() -> list[Requirement]:
    return needs_of(Distribution.from_name("epochal"), set())


def needs_of(distribution: Distribution, extras: set[str]) -> list[Requirement]:
    listed = map(Requirement, distribution.requires or ())
    return [
        need for need in listed if any(not need.marker or need.marker.evaluate({"extra": e}) for e in ("", *extras))
    ]


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def git_requirement(name: str, url: str, commit: str, subdirectory: str | None) -> str:
    return f"{name} @ git+{without_user(url)}@{commit}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def is_git(requirement: str) -> bool:
    return " @ " in requirement


def releases(requirements: Iterable[str]) -> list[str]:
    """Without labels such as `+cpu` and `+cu128`, which say what suits a host and not which release it is."""
    return sorted(line if is_git(line) else line.partition("+")[0] for line in requirements)
