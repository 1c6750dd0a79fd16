"""Finds the files in which a snapshot declares its packages. Only uv reads the requirements in them."""

import codecs
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from epochal import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_INLINE = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)+?)# ///[ \t]*$", re.MULTILINE)
_EDITABLE_GIT = re.compile(r"^[ \t]*(?:-e|--editable)[ \t=]*(?=(?:\S+ *@ *)?git\+)", re.MULTILINE)
_WORD = re.compile(r"""[^\s"',;=\[\]{}()#]+""")
_BRINGS_ITS_OWN = re.compile(
    r"(\S*sh -\w*c )?(exec )?(/\S*/python[\d.]*( |$)"
    r"|(\S*/)?(uv|conda|mamba|micromamba|pixi|poetry|pdm|pipenv|hatch|docker|podman|apptainer|singularity) (run|exec) )"
)
_SETUP_NAME = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")
_COMMON_BACKEND = re.compile(
    r"(setuptools([-_]scm)?|wheel|hatchling|hatch-vcs|editables|poetry-core|flit[-_]core|pdm-backend)(?![\w.-])[^@]*"
)
_USES_SETUPTOOLS = re.compile(r"^\s*(from|import) (setuptools|distutils)", re.MULTILINE)
_NO_PACKAGE = re.compile(r"""^[ \t]*["']?package-mode["']?[ \t]*=[ \t]*false""", re.MULTILINE)
_LONGEST_LIST = 1 << 20
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LISTS = (".txt", ".in", ".pip")
_ARCHIVES = (".whl", ".gz", ".zip")


@dataclass(frozen=True)
class Declaration:
    root: Path
    folder: Path
    """Relative paths in the requirements start here."""
    sources: tuple[Path, ...]
    """What uv is given. A lock comes alone."""
    project: Path | None = None
    """The folder of the project that the job belongs to."""

    @property
    def name(self) -> str:
        return " and ".join(str(path.relative_to(self.root)) for path in self.sources)

    @property
    def is_lock(self) -> bool:
        return self.sources[0].name == "uv.lock"


def find(root: Path, choice: str, command: Sequence[str]) -> Declaration | None:
    """`choice` is `auto` or a path. The search goes from the command's script up to the snapshot's root."""
    if choice != "auto":
        return _chosen(root, choice)
    if _BRINGS_ITS_OWN.match(" ".join(command)):
        return None
    folder, script = _start(root, command)
    if script and _inline(script).keys() & {"dependencies", "requires-python"}:
        return Declaration(root, root, (script,))
    return _nearest(root, folder)


def _chosen(root: Path, choice: str) -> Declaration | None:
    path = _inside(root, root, choice)
    if path is None or not path.is_file():
        raise UsageError(
            f"--environment names {choice!r}, which is not a file in the job's code. Give `auto`, `worker`, or a path"
            " from the folder that was submitted, to a file that git does not ignore."
        )
    if path.suffix in (".yml", ".yaml") or path.name in ("poetry.lock", "Pipfile", "Pipfile.lock"):
        raise UsageError(f"uv cannot read {choice}. Give --environment a requirements file, pyproject.toml or uv.lock.")
    if path.name in (*_PROJECT_FILES, "uv.lock"):
        return Declaration(root, path.parent, (path,), path.parent)
    if path.suffix == ".py":
        return Declaration(root, root, (path,))
    project = next((each for each in _upward(root, path.parent) if _is_project(each) or _has_setup(each)), None)
    return Declaration(root, path.parent if path.name == "requirements.txt" else root, (path,), project)


def _nearest(root: Path, start: Path) -> Declaration | None:
    listed: tuple[Path, ...] = ()
    for folder in _upward(root, start):
        is_project = _is_project(folder)
        if not listed and is_project and (lock := _lock_of(root, folder)):
            return Declaration(root, lock.parent, (lock,), folder)
        if not listed and (folder / "requirements.txt").is_file():
            listed = (folder / "requirements.txt",)
        if is_project:
            return Declaration(
                root, listed[0].parent if listed else folder, (folder / "pyproject.toml", *listed), folder
            )
        if not listed and set(setting(folder / "pyproject.toml", "tool", "poetry", "dependencies") or ()) - {"python"}:
            return Declaration(root, folder, (folder / "pyproject.toml",), folder)
        if _has_setup(folder):
            sources = (*[folder / "setup.py"] * ("install_requires" in _setups(folder)), *listed)
            if sources:
                return Declaration(root, sources[-1].parent, sources, folder)
    return Declaration(root, listed[0].parent, listed) if listed else None


def _lock_of(root: Path, project: Path) -> Path | None:
    """Its own, or that of the workspace of which it is a member."""
    for folder in _upward(root, project):
        members = setting(folder / "pyproject.toml", "tool", "uv", "workspace", "members") or []
        is_member = folder == project or any(project in folder.glob(glob) for glob in members if glob != ".")
        if is_member and (folder / "uv.lock").is_file():
            return folder / "uv.lock"
    return None


def _is_project(folder: Path) -> bool:
    """A pyproject.toml with only tools' settings is not one."""
    file = folder / "pyproject.toml"
    if set(setting(file, "project") or ()) - {"requires-python"} or setting(file, "tool", "uv", "workspace"):
        return True
    has_setup = any((folder / name).is_file() for name in ("setup.py", "setup.cfg"))
    is_poetry = setting(file, "tool", "poetry") and setting(file, "tool", "poetry", "package-mode") is not False
    return bool(setting(file, "build-system") and (has_setup or is_poetry))


def _has_setup(folder: Path) -> bool:
    """A script that only has that name is never run."""
    return (folder / "setup.py").is_file() and bool(_USES_SETUPTOOLS.search(read_text(folder / "setup.py")))


def _setups(folder: Path) -> str:
    return "\n".join(read_text(folder / each) for each in ("setup.cfg", "setup.py") if (folder / each).is_file())


def _start(root: Path, command: Sequence[str]) -> tuple[Path, Path | None]:
    """The folder of the script or module that the command names, and the script. An argument may be a shell's line."""
    words = [word for argument in command for word in [argument, *re.findall(r"""[^\s"';&|()]+""", argument)]]
    folder = root
    for before, word in pairwise(["", *words]):
        module = [f"{word.replace('.', '/')}{end}" for end in (".py", "/__main__.py")] if before == "-m" else []
        if before == "cd" and (path := _inside(root, folder, word)) and path.is_dir():
            folder = path
        for name in [word] if word.endswith((".py", ".sh")) else module:
            if (path := _inside(root, folder, name)) and path.is_file():
                return path.parent, path if path.suffix == ".py" else None
    return folder, None


def _inside(root: Path, folder: Path, name: str) -> Path | None:
    path = Path(os.path.normpath(folder / name))
    with suppress(OSError, ValueError):  # Any word is tried, however long.
        if path.is_relative_to(root) and path.exists():
            return path
    return None


def _upward(root: Path, start: Path) -> list[Path]:
    return [folder for folder in (start, *start.parents) if folder.is_relative_to(root)]


def read_text(path: Path) -> str:
    """PowerShell writes `pip freeze > requirements.txt` in UTF-16."""
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace").replace("\r\n", "\n")


def _toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"The TOML in {path.name} is not valid: {error}.") from None


def setting(path: Path, *keys: str) -> Any:
    """From a TOML file. None if the file or a key is missing."""
    value: Any = _toml(read_text(path), path) if path.is_file() else None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _inline(script: Path) -> dict[str, Any]:
    block = _INLINE.search(read_text(script))
    return _toml(re.sub(r"(?m)^# ?", "", block[1]), script) if block else {}


def _is_script(path: Path) -> bool:
    return path.suffix == ".py" and path.name != "setup.py"


def requires_python(declaration: Declaration) -> str:
    first = declaration.sources[0]
    if _is_script(first):
        return str(_inline(first).get("requires-python", ""))
    keys = {"uv.lock": ["requires-python"], "pyproject.toml": ["project", "requires-python"]}.get(first.name)
    return str((keys and setting(first, *keys)) or "")


def own_name(declaration: Declaration) -> str | None:
    """The name of the job's project if that is to be installed, which is empty if only a build can tell."""
    if (folder := declaration.project) is None:
        return None
    file = folder / "pyproject.toml"
    chosen = [setting(file, "tool", "uv", "package"), setting(file, "tool", "poetry", "package-mode")]
    name = setting(file, "project", "name") or setting(file, "tool", "poetry", "name")
    name = name or next(iter(_SETUP_NAME.findall(_setups(folder))), "")
    looks_so = setting(file, "build-system") or setting(file, "project", "scripts") or (folder / "setup.py").is_file()
    is_package = True in chosen or looks_so or is_in_src(folder, str(name))
    return str(name) if False not in chosen and is_package else None


def is_in_src(project: Path, name: str) -> bool:
    """Such a package cannot be imported unless it is installed."""
    return bool(name) and (project / "src" / re.sub(r"[-.]", "_", name)).is_dir()


def common_backends(folders: Iterable[Path]) -> list[str]:
    """What the packages in these folders are built with, or nothing if one needs more than a common build backend."""
    needs: set[str] = set()
    for folder in folders:
        listed = setting(folder / "pyproject.toml", "build-system", "requires")
        needs.update(map(str, listed) if isinstance(listed, list) else ["setuptools"])
    if any(need.startswith("hatchling") for need in needs):
        needs.add("editables")  # It asks for this only during a build.
    return sorted(needs) if all(map(_COMMON_BACKEND.fullmatch, needs)) else []


def poetry_pins(declaration: Declaration) -> list[str]:
    """The versions in poetry.lock, of the packages that have only one there."""
    locked = setting(declaration.project / "poetry.lock", "package") if declaration.project else None
    names = [package.get("name") for package in locked or []]
    return [f"{p['name']}=={p['version']}" for p in locked or [] if names.count(p["name"]) == 1]


def contents(declaration: Declaration) -> dict[Path, str]:
    """What decides its packages: the text of its sources and of all that they name, and the hashes of archives."""
    found: dict[Path, str] = {}
    waiting = [*declaration.sources, declaration.folder, *filter(None, [declaration.project])]
    folders = set()
    while waiting:
        if (path := waiting.pop()) in found or path.resolve() in folders:
            continue
        if path.is_dir():
            folders.add(path.resolve())
            waiting += _of_folder(path)
        elif path.suffix in _ARCHIVES:
            found[path] = hashlib.sha256(path.read_bytes()).hexdigest()
        else:
            found[path] = repr(_inline(path)) if _is_script(path) else read_text(path)
            if path.suffix != ".lock" and len(found[path]) < _LONGEST_LIST:
                waiting += _named_in(found[path], path, declaration)
    return found


def _of_folder(folder: Path) -> list[Path]:
    names = (*_PROJECT_FILES, "poetry.lock", "uv.toml")
    built_names = ("requirements*", "requirements/*") if (folder / "setup.py").is_file() else ()
    return [path for glob in (*names, *built_names, "*.whl") for path in folder.glob(glob) if path.is_file()]


def _named_in(text: str, file: Path, declaration: Declaration) -> Iterator[Path]:
    """Any word may be a path. Taking too many does no harm, as a changed digest keeps the versions that still fit."""
    is_list = file.suffix not in (".toml", ".py", ".cfg")
    for word in {re.sub(r"^(-[rcef]|file:)", "", word) for word in _WORD.findall(text) if "://" not in word}:
        for folder in {file.parent, declaration.folder} if len(word) < 256 else ():
            path = _inside(declaration.root, folder, word)
            if path and (path.is_dir() or path.suffix in (*_LISTS, *_ARCHIVES) or (is_list and not path.suffix)):
                yield path


def digest(declaration: Declaration, texts: dict[Path, str]) -> str:
    listed = sorted((str(path.relative_to(declaration.root)), text) for path, text in texts.items())
    return hashlib.sha256(repr((declaration.name, listed)).encode(errors="replace")).hexdigest()


@contextmanager
def readable_by_uv(declaration: Declaration, texts: dict[Path, str]) -> Iterator[None]:
    """Meanwhile, what uv would refuse is reworded. `pip freeze` writes `-e git+URL`, which loses its `-e`."""
    reworded = {path: _EDITABLE_GIT.sub("", text) for path, text in texts.items() if path.suffix in _LISTS}
    if (first := declaration.sources[0]).name == "pyproject.toml":
        reworded[first] = _as_poetry_package(texts[first], first)
    changed = (path for path, text in reworded.items() if text != texts[path])
    originals = {path: path.read_bytes() for path in changed if not path.is_symlink()}
    try:
        for path in originals:
            path.write_text(reworded[path], "utf-8")
        yield
    finally:
        for path, data in originals.items():
            path.write_bytes(data)


def _as_poetry_package(text: str, file: Path) -> str:
    """uv gets Poetry's dependencies from its build backend, which tells only those of a package."""
    poetry, project = setting(file, "tool", "poetry") or {}, setting(file, "project") or {}
    if "dependencies" not in poetry or "dependencies" in project:
        return text
    if poetry.get("package-mode") is False:
        needed = {"name": "epochal-job", "version": "0", "description": "", "authors": []}
        lines = [f"{key} = {value!r}" for key, value in needed.items() if key not in poetry | project]
        text = _NO_PACKAGE.sub("\n".join(lines), text)
        text += "\n[tool.uv]\npackage = false\n" * (setting(file, "tool", "uv") is None)
    backend = '\n[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
    return text + backend * (setting(file, "build-system") is None)
