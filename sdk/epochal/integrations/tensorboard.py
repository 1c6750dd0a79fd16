"""A stand-in for `torch.utils.tensorboard.SummaryWriter`. It needs neither torch nor TensorBoard."""

import atexit
import os
import socket
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from typing_extensions import Self, Unpack

import epochal
from epochal.integrations import _common
from epochal.integrations._summaries import SummaryMethods, Write

__all__ = ["SummaryWriter"]

_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "eval", "evaluation", "test"})
_MARKER = "epochal-run.json"
_MOST_FIRSTS = 50
_MOST_WAITING = 20


class _Session:
    """The run that a process's writers share, because a second `epochal.init` would finish the first."""

    current: "_Session | None" = None
    lock = threading.RLock()

    def __init__(self, folder: Path, name: str, options: dict[str, Any], earlier: "_Marker | None") -> None:
        self.folder = folder
        self.writers: weakref.WeakSet[SummaryWriter] = weakref.WeakSet()
        run_id = earlier.id if earlier else _common.new_id()
        self.run = _common.open_run({"name": name, "id": run_id} | options)
        _common.configure(self.run, options.get("config"), {}, lambda _: False)
        project, firsts = options.get("project", "default"), earlier.firsts if earlier else {}
        self._marker = _Marker(project=project, id=self.run.id, script=_script(), firsts=firsts)
        self._lasts: dict[str, int] = {}
        self._marker.write(folder)

    def note(self, name: str, step: Any) -> None:
        firsts = self._marker.firsts
        if name not in firsts and type(step) is int and len(firsts) < _MOST_FIRSTS:
            firsts[name] = step
            self._marker.write(self.folder)
        if type(step) is int and name in firsts:
            self._lasts[name] = step
            if self._marker.ends:
                self.note_end(is_clean=False)

    def note_end(self, is_clean: bool = True) -> None:
        self._marker.ends = dict(self._lasts) if is_clean else {}
        self._marker.write(self.folder)


class _Marker(BaseModel):
    version: Literal[1] = 1
    project: str
    id: str
    script: str | None = None
    firsts: dict[str, int] = {}
    """The step at which each series began."""
    ends: dict[str, int] = {}
    """The step at which each ended, once the script has closed its writers in good order."""

    def write(self, folder: Path) -> None:
        with suppress(OSError, ValueError):
            (folder / _MARKER).write_bytes(self.model_dump_json().encode())

    @staticmethod
    def read(folder: Path, project: str) -> "_Marker | None":
        with suppress(OSError, ValueError):
            found = _Marker.model_validate_json((folder / _MARKER).read_bytes())
            return found if found.project == project else None
        return None

    def is_continued_by(self, name: str, step: Any) -> bool:
        """A script that resumes does not begin where the run began, nor inside one that came to its end."""
        first = self.ends.get(name, self.firsts.get(name, min(self.firsts.values(), default=None)))
        return self.script == _script() and type(step) is int and first is not None and step > first


def _script() -> str:
    return Path(sys.argv[0]).name if sys.argv else ""


class SummaryWriter(SummaryMethods):
    """Takes the place of TensorBoard's writer, with the same arguments. The run opens at the first write.

    Args:
        log_dir: Names the run, less a leading `runs/`. A script that resumes in it goes on with that folder's run.
        purge_step: 0 rewinds all earlier points. After a later step, each stays until its step is logged again.
        run: An open run to write to instead.
        **options: The arguments of `epochal.init`.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        logdir: str | os.PathLike[str] | None = None,
        run: "epochal.Run | None" = None,
        **options: Unpack[_common.InitOptions],
    ) -> None:
        self._options = _common.checked(options, "SummaryWriter")
        default = f"runs/{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = self.logdir = os.fspath(log_dir or logdir or default)
        self.purge_step = purge_step
        self._own_run = run
        self._waiting: list[tuple[Write, str, Any]] = []
        """In a folder that has a run, what comes before the first scalar, which tells whether that run goes on."""
        self._path = Path(os.path.normpath(Path(self.log_dir).absolute()))
        self._session: _Session | None = None
        self._prefix = ""
        self._is_open = False
        if "://" not in self.log_dir:
            with suppress(OSError):  # Scripts count on the folder for files of their own.
                self._path.mkdir(parents=True, exist_ok=True)

    @property
    def run(self) -> "epochal.Run | None":
        """None on every rank but 0."""
        session = None if self._own_run else self._enter()
        return session.run if session else self._own_run

    def get_logdir(self) -> str:
        """Return `log_dir`."""
        return self.log_dir

    def _write(self, write: Write, tag: str, step: Any, is_scalar: bool = False) -> None:
        if self._own_run:
            write(self._own_run, tag, step)
        elif not is_scalar and self._has_room(step) and self._may_wait():
            if not self._waiting:
                atexit.register(self._close_at_exit)
            self._waiting.append((write, tag, step))
        elif session := self._enter((tag, step) if is_scalar else None):
            write(session.run, self._prefix + tag, step)
            if is_scalar:
                session.note(self._prefix + tag, step)

    def _may_wait(self) -> bool:
        return not (self._own_run or self._session) and self._earlier() is not None

    def _has_room(self, step: Any) -> bool:
        """One step may have a histogram for each layer, and still come before the first scalar."""
        return len(self._waiting) < _MOST_WAITING or (type(step) is int and step == self._waiting[-1][2])

    def _close_at_exit(self) -> None:
        if self._waiting and (run := self.run):
            run.finish()

    def _folder(self) -> Path:
        return self._path.parent if self._path.name.lower() in _SPLITS else self._path

    def _earlier(self) -> _Marker | None:
        is_free = "id" not in self._options and self._options.get("resume") != "never" and _common.rank() == 0
        return _Marker.read(self._folder(), self._options.get("project", "default")) if is_free else None

    def _enter(self, first: tuple[str, Any] | None = None) -> _Session | None:
        session = self._session
        if session is None or session is not _Session.current or not self._is_open:
            if _common.rank():
                return None
            with _Session.lock:
                session = self._join(first)
            waiting, self._waiting = self._waiting, []
            for write, tag, step in waiting:
                write(session.run, self._prefix + tag, step)
        return session

    def _join(self, first: tuple[str, Any] | None) -> _Session:
        folder, session = self._folder(), _Session.current
        is_over = session is None or session.run.is_abandoned or not session.writers
        if session is None or (is_over and folder != session.folder):
            shown = Path(self.log_dir) if folder == self._path else Path(self.log_dir).parent
            name = shown.as_posix().removeprefix("runs/") if shown.name else folder.name
            earlier = self._earlier()
            if earlier and self.purge_step is None and not (self._session and self._session.run.id == earlier.id):
                prefix = "" if folder == self._path else f"{self._path.name}/"
                earlier = earlier if first and earlier.is_continued_by(prefix + first[0], first[1]) else None
            session = _Session.current = _Session(folder, name[-128:] or "run", self._options, earlier)
            self._purge(session.run)
        if self._path == session.folder:
            self._prefix = ""
        elif self._path.is_relative_to(session.folder):
            self._prefix = f"{self._path.relative_to(session.folder).as_posix()}/"
        else:
            self._prefix = f"{self._path.relative_to(os.path.commonpath([self._path, session.folder]))}/"
        session.writers.add(self)
        self._session, self._is_open = session, True
        return session

    def _purge(self, run: "epochal.Run") -> None:
        """A rewind goes by log order, so the only step that it can purge from is the first."""
        if self.purge_step is None or self._session is not None:
            return
        if self.purge_step == 0:
            try:
                run.restore({}, timeout=5)
            except epochal.EpochalError as error:
                _common.warn_once(f"purge_step=0 removed nothing from run {run.id}. {error}")
        elif run.attempt != 1:
            _common.warn_once(f"purge_step={self.purge_step}: an earlier point stays until its step is logged again.")

    def flush(self) -> None:
        """Puts everything on disk. Scripts call this in their loops, so it does not wait for the server."""
        if run := self._own_run or (self._session and self._session.run):
            run.flush(timeout=0)

    def close(self) -> None:
        """The run ends with the script, which may still crash or write again. In a notebook it ends here."""
        self._close(None)

    def _close(self, error: BaseException | None) -> None:
        if self._waiting:
            self._enter()
        self.flush()
        with _Session.lock:
            session, self._is_open = self._session, False
            if session is None or session is not _Session.current:
                return
            session.writers.discard(self)
            if not session.writers and not error and sys.exc_info()[1] is None:
                session.note_end()
            if not session.writers and (error or "ipykernel" in sys.modules or hasattr(sys, "ps1")):
                _Session.current = None
                _common.end_run(session.run, error) if error else session.run.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._close(error)
