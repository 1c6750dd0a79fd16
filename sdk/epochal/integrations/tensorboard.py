"""A stand-in for `torch.utils.tensorboard.SummaryWriter`. It needs neither torch nor TensorBoard."""

import json
import os
import socket
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self, Unpack

import epochal
from epochal.integrations import _common
from epochal.integrations._board import Board

__all__ = ["SummaryWriter"]

_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "eval", "evaluation", "test"})
_MARKER = "epochal-run.json"


class _Session:
    """The run that a process's writers share, because a second `epochal.init` would finish the first."""

    current: "_Session | None" = None
    lock = threading.RLock()

    def __init__(self, folder: Path, name: str, options: dict[str, Any]) -> None:
        self.folder = folder
        self.writers: weakref.WeakSet[SummaryWriter] = weakref.WeakSet()
        options = {"name": name} | options
        project = options.get("project", "default")
        if "id" not in options and options.get("resume") != "never" and (earlier := _read_marker(folder, project)):
            options["id"] = earlier
        self.run, _ = _common.open_run(options, {})
        with suppress(OSError):
            (folder / _MARKER).write_text(json.dumps({"version": 1, "project": project, "id": self.run.id}))


def _read_marker(folder: Path, project: str) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        marker = json.loads((folder / _MARKER).read_text())
        if marker["version"] == 1 and marker["project"] == project:
            return str(marker["id"])
    return None


def _is_rank_zero() -> bool:
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return all(os.environ.get(name, "") in ("", "0") for name in ("RANK", "LOCAL_RANK"))


class SummaryWriter(Board):
    """Takes TensorBoard's arguments, and those of `epochal.init`. With `run`, it writes to that run instead.

    The run opens at the first write. As in TensorBoard, the same `log_dir` goes on with the same run.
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
        **options: Unpack[_common.Options],
    ) -> None:
        self._options = _common.checked(options, "SummaryWriter")
        default = f"runs/{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = self.logdir = os.fspath(log_dir or logdir or default)
        self.purge_step = purge_step
        self._own_run = run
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
        target = self._target()
        return target[0] if target else None

    def get_logdir(self) -> str:
        return self.log_dir

    def _target(self) -> "tuple[epochal.Run, str] | None":
        if self._own_run:
            return self._own_run, ""
        session = self._session
        if session is None or session is not _Session.current or not self._is_open:
            if not _is_rank_zero():
                return None
            with _Session.lock:
                session = self._join()
        return session.run, self._prefix

    def _join(self) -> _Session:
        is_split = self._path.name.lower() in _SPLITS
        folder = self._path.parent if is_split else self._path
        session = _Session.current
        if session is None or not (folder == session.folder or session.writers):
            shown = Path(self.log_dir).parent if is_split else Path(self.log_dir)
            name = shown.as_posix().removeprefix("runs/") if shown.name else folder.name
            session = _Session.current = _Session(folder, name[-128:] or "run", self._options)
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
        self.flush()
        with _Session.lock:
            session, self._is_open = self._session, False
            if session is None or session is not _Session.current:
                return
            session.writers.discard(self)
            if not session.writers and (error or "ipykernel" in sys.modules or hasattr(sys, "ps1")):
                _Session.current = None
                _common.end_run(session.run, error) if error else session.run.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close(error)
