"""Installs a resolution into a new virtual environment, and makes the SDK importable beside it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import epochal
import epochal_worker
from epochal.protocol.base import Reply
from epochal_worker.job.environments.installed import (
    Installed,
    is_git,
    needs_of,
    own_packages,
    sdk_needs,
    site_packages,
)
from epochal_worker.job.environments.resolving import LATER_INDEXES, Resolution, Resolver
from epochal_worker.job.environments.uv import Uv, UvError

SDK = "sdk"
"""The folder, in a built environment, of links to the SDK and to those of its dependencies that the job lacks."""


class Built(Reply):
    python: str
    requirements: list[str]
    warning: str | None = None


def build(resolver: Resolver, resolution: Resolution, folder: Path) -> Built:
    uv, python = resolver.uv, folder / "bin/python"
    uv.run("venv", "--quiet", "--no-project", "--relocatable", "--python", resolution.python, folder)
    if resolution.locked is not None:
        _install_lock(resolver, resolution, folder)
    else:
        sources = [word for source in resolver.declaration.sources for word in ("-r", source)]
        exact = uv.file("exact.txt", (line for line in resolution.requirements if not is_git(line)))
        pins = resolver.pins(resolution.requirements, ["-r"])
        uv.pip("install", python, *sources, *pins, "-c", exact, *resolution.options)
        if resolution.local:
            uv.run("pip", "uninstall", "--quiet", "--python", python, *(package.name for package in resolution.local))
    theirs = Installed((site_packages(folder),))
    requirements = [theirs.requirement(name) for name in sorted(theirs.versions)]
    settings = dict(line.partition(" = ")[::2] for line in (folder / "pyvenv.cfg").read_text().splitlines())
    return Built(python=settings["version_info"], requirements=requirements, warning=_add_sdk(uv, folder, theirs))


def build_backends(uv: Uv, python: Path, needs: Sequence[str], folder: Path) -> Built:
    uv.run("venv", "--quiet", "--no-project", "--python", python, folder)
    uv.pip("install", folder / "bin/python", "--quiet", *LATER_INDEXES, *needs)  # None of them is private.
    return Built(python=str(python), requirements=list(needs))


def _install_lock(resolver: Resolver, resolution: Resolution, folder: Path) -> None:
    """The host's indexes come first, as it may reach no others. The lock's hashes say that the files are the same."""
    uv, locked = resolver.uv, resolution.locked or ""
    if uv.no_index or all("--hash=" in line or "git+" in line for line in locked.replace("\\\n", " ").splitlines()):
        try:
            return uv.pip("install", folder / "bin/python", "--no-deps", "-r", uv.file("locked.txt", [locked]))
        except UvError:
            uv.say("The host's indexes did not give all of uv.lock. Trying the addresses in it.")
    left_out = [f"--no-install-package={name}" for name in ("epochal", *(package.name for package in resolution.local))]
    options = ["--frozen", "--python", folder / "bin/python", "--project", resolver.declaration.project]
    return uv.run("sync", *options, *left_out, variables={"UV_PROJECT_ENVIRONMENT": str(folder)})


def _add_sdk(uv: Uv, folder: Path, theirs: Installed) -> str | None:
    """The job's versions always stay. Returns a warning if the SDK cannot work with them."""
    ours = own_packages()
    wanted = sdk_needs()
    lent, misfits = _closure(wanted, theirs, ours)
    conflicts = [need for need in misfits if need in wanted]
    is_same_python = site_packages(folder).parent.name == f"python{sys.version_info.major}.{sys.version_info.minor}"
    if not is_same_python or (misfits and not conflicts):
        kept = uv.file("theirs.txt", (f"{name}=={version}" for name, version in theirs.versions.items()))
        try:
            needs = [need for need in wanted if need not in conflicts]
            uv.pip("install", folder / "bin/python", "-c", kept, *LATER_INDEXES, *needs)  # None of them is private.
            lent = []
        except UvError as error:
            if not (error.has_no_solution and misfits):
                raise
            conflicts, lent = misfits, lent * is_same_python

    links = {package.__name__: Path(package.__path__[0]) for package in (epochal, epochal_worker)}
    for name in {"pip", *lent}.difference(theirs.versions).intersection(ours.versions):
        tops = {file.parts[0] for file in ours.distributions[name].files or ()} - {"..", "__pycache__"}
        links |= {top: Path(str(ours.distributions[name].locate_file(top))) for top in tops}
    links |= {path.name: path for path in ours.records if path.name.startswith("epochal-")}
    (folder / SDK).mkdir()
    for name, target in links.items():
        (folder / SDK / name).symlink_to(target)
    listed = ", ".join(map(str, conflicts))
    return f"`import epochal` may fail: it needs {listed}, which the job's packages rule out." if listed else None


def _closure(wanted: list[Requirement], theirs: Installed, ours: Installed) -> tuple[list[str], list[Requirement]]:
    """The packages that the SDK would take from `ours`, and the needs that this mixture leaves unmet."""
    lent, misfits, seen, waiting = [], [], set(), list(wanted)
    while waiting:
        if (need := waiting.pop()) in seen:
            continue
        seen.add(need)
        name = str(canonicalize_name(need.name))
        source = theirs if name in theirs.versions else ours
        if name not in source.versions or not need.specifier.contains(source.versions[name], prereleases=True):
            misfits.append(need)
        if name in source.versions:
            lent += [name] * (source is ours)
            waiting += needs_of(source.distributions[name], need.extras)
    return lent, misfits
