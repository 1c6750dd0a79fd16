"""Where packages come from. uv reads none of pip's settings, so they are translated, and their credentials hidden."""

import configparser
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename

from epochal import UsageError

_INSTALLERS = ("PIP_", "UV_")
_CREDENTIAL = re.compile(r"UV_\w+_(USERNAME|PASSWORD|TOKEN)")
_USER = re.compile(r"(?<=://)(?!git@)([^/\s]+)@")
_PUBLIC = re.compile(r"https?://(pypi\.org|pypi\.python\.org)/")
_SAME = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
}
_LISTS = {
    "find-links": ("UV_FIND_LINKS", ","),
    "constraint": ("UV_CONSTRAINT", " "),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}


def pip_settings(variables: Mapping[str, str], prefix: Path) -> dict[str, str]:
    """As `pip install` would read them in the Python that is installed at `prefix`."""
    parser = configparser.RawConfigParser(strict=False)
    for file in _pip_files(variables, prefix):
        try:
            parser.read(file, "utf-8")
        except (configparser.Error, UnicodeError):  # Their messages quote the line, which may hold a password.
            raise UsageError(f"pip's settings in {file} cannot be read. `pip config list` says why.") from None
    filed = [item for section in ("global", "install") if parser.has_section(section) for item in parser.items(section)]
    given = [(name[4:], value) for name, value in variables.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-").lstrip("-"): value.strip() for name, value in filed + given if value.strip()}


def _pip_files(variables: Mapping[str, str], prefix: Path) -> list[Path]:
    """Later ones win."""
    if (named := variables.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return []
    home = Path(variables.get("HOME") or "~").expanduser()
    system = [Path(folder, "pip") for folder in (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    user = [home / ".pip", Path(variables.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    folders = [*system, Path("/etc"), *([] if Path(named).is_file() else user), prefix]
    return [*(folder / "pip.conf" for folder in folders), *([Path(named)] if named else [])]


def for_uv(pip: Mapping[str, str], variables: Mapping[str, str], names_index: bool) -> dict[str, str]:
    """`variables`, with pip's settings added. `names_index` says that the requirements choose the main index.

    uv takes a package from the first index that has it, and the main index comes last. So PyPI is moved there.
    """
    result = dict(variables)
    main, extra = pip.get("index-url"), pip.get("extra-index-url", "").split()
    public = [url for url in extra if _PUBLIC.match(url)]
    extra = [url for url in extra if url not in public]
    if public and main and not _PUBLIC.match(main):
        main, extra = public[0], [*extra, main]
    if main and not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & result.keys():
        result["UV_INDEX_URL"] = main
    if names_index:
        result = {name: value for name, value in result.items() if name not in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")}
    lists = [(name, separator, pip.get(key, "").split()) for key, (name, separator) in _LISTS.items()]
    for name, separator, values in [*lists, ("UV_EXTRA_INDEX_URL", " ", extra)]:
        if values:
            expanded = [os.path.expanduser(value) for value in values]  # noqa: PTH111 (Some are addresses.)
            result[name] = separator.join(filter(None, [result.get(name), *expanded]))
    for key, name in _SAME.items():
        if key in pip and (name != "UV_HTTP_TIMEOUT" or (pip[key].isdecimal() and name not in variables)):
            result[name] = pip[key]
    return result


def in_folders(variables: Mapping[str, str]) -> dict[str, str]:
    """The newest version of each package in the host's wheel folders. uv alone prefers an index's newer one."""
    found = []
    for folder in filter(None, variables.get("UV_FIND_LINKS", "").split(",")):
        for path in Path(folder.removeprefix("file://")).glob("*.whl"):
            with suppress(ValueError):
                found.append(parse_wheel_filename(path.name)[:2])
    return {name: str(version) for name, version in sorted(found)}


def is_off(pip: Mapping[str, str]) -> bool:
    return pip.get("no-index", "").lower() in ("1", "true", "yes", "on", "y", "t")


def without_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: without_user(value) if name.startswith(_INSTALLERS) else value
        for name, value in variables.items()
        if not _CREDENTIAL.fullmatch(name)
    }


def without_user(text: str) -> str:
    return _USER.sub("", text)


def credentials(variables: Mapping[str, str]) -> Iterator[str]:
    """The passwords in pip's and uv's variables. A user with no password is a token."""
    for name, value in variables.items():
        if _CREDENTIAL.fullmatch(name) and not name.endswith("_USERNAME"):
            yield value
        elif name.startswith(_INSTALLERS):
            for user in _USER.findall(value):
                secret = user.partition(":")[2] or user.rstrip(":")
                yield from (secret, unquote(secret))
