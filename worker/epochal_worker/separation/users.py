"""The user that jobs run as, and whether it is really apart from the worker's."""

import os
import pwd
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from epochal import UsageError
from epochal.internal import exposure
from epochal_worker.agent import privileges

_NUMBERS = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9}(?:,[0-9]{1,9})*))?")
_OF_A_LOGIN = re.compile(r"XDG_\w+_(HOME|DIR)|SUDO_\w+|\w+_DIRECTORY|SSH_AUTH_SOCK|DBUS_\w+|KRB5CCNAME|MAIL|OLDPWD")


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    groups: list[int]
    """The first is its own."""
    home: Path | None = None

    def variables(self, folder: Path) -> dict[str, str]:
        """The worker's, less those that describe its own login. A user with no home of its own gets one in `folder`."""
        home = folder / "home"
        with suppress(OSError):
            home = self.home if self.home and self.home.stat().st_uid == self.uid else home
        inherited = {name: value for name, value in os.environ.items() if not _OF_A_LOGIN.fullmatch(name)}
        return inherited | {"HOME": str(home), "USER": self.name, "LOGNAME": self.name, "EPOCHAL_HOME": str(folder)}


def find(text: str) -> User:
    """By name, or as `UID`, or as `UID:GID,GID` for one that has no account."""
    numbers = _NUMBERS.fullmatch(text)
    if numbers and numbers[2]:
        return User(numbers[1], int(numbers[1]), [int(group) for group in numbers[2].split(",")])
    try:
        entry = pwd.getpwuid(int(text)) if numbers else pwd.getpwnam(text)
    except (KeyError, ValueError):
        raise UsageError(f"--run-as names {text!r}, which is no user here. Add it, or give UID:GID.") from None
    groups = [entry.pw_gid, *os.getgrouplist(entry.pw_name, entry.pw_gid)]
    return User(entry.pw_name, entry.pw_uid, list(dict.fromkeys(groups)), Path(entry.pw_dir))


def require_apart(user: User, folder: Path, token: str | None) -> None:
    """What the worker's own user can tell."""
    if sys.platform != "linux":
        raise UsageError("--run-as needs Linux.")
    if user.uid in (0, os.getuid(), os.geteuid()):
        raise UsageError(f"--run-as names {user.name}, who is root or the worker's own user. Name another.")
    if missing := privileges.missing_to_change_user():
        raise UsageError(f"--run-as needs root, or the capabilities {', '.join(missing)}, which this worker lacks.")
    if folder.exists() and folder.stat().st_uid != os.geteuid():
        raise UsageError(f"With --run-as, the folder {folder} must belong to the worker's own user. Choose another.")
    for place in exposure.in_parents(token, user.uid):
        raise UsageError(f"{user.name} could read the worker's token in {place}. Give it as EPOCHAL_TOKEN_FILE.")


def require_powerless(name: str, secret: Iterable[Path], trusted: Iterable[Path]) -> None:
    """What only the jobs' user can tell, so it runs as that one."""
    if privileges.capabilities():
        raise UsageError(f"{name} has capabilities in {sys.executable}, which jobs must not have.")
    for path in secret:
        if os.access(path, os.R_OK):
            raise UsageError(f"{name} can read {path}, which holds a token. Let only the worker's user read it.")
    for path in trusted:
        if weak := _way_to_change(path) or _way_to_change(Path(os.path.realpath(path))):
            raise UsageError(
                f"{name} can write to {weak}, so a job could take over the worker by changing {path}. Take that right"
                " away, or install and start the worker elsewhere."
            )


def _way_to_change(path: Path) -> Path | None:
    """The path itself, or a folder above it. In a sticky one, such as /tmp, only what is missing can be put there."""
    is_replaceable = True
    for own in (path, *path.parents):
        try:
            status = own.stat()
        except OSError:
            continue
        is_guarded = status.st_mode & stat.S_ISVTX and not is_replaceable
        if status.st_uid == os.getuid() or (os.access(own, os.W_OK) and not is_guarded):
            return own
        is_replaceable = False
    return None
