"""The life of what logs: where it writes, its end, and its copies in other processes."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from typing_extensions import Self

from epochal import _home, _lineage
from epochal._errors import UsageError
from epochal._notices import Notices
from epochal._spool.client import SpoolClient
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool
from epochal._stalls import progress
from epochal._tracking import ending, process
from epochal._tracking.calls import Calls
from epochal._tracking.output import Output, SpoolOutput
from epochal._tracking.points import Points
from epochal._tracking.rows import FULL_ITEMS, Rows
from epochal._transport import Transport

if TYPE_CHECKING:
    from epochal._artifacts.tracking import Artifacts

_in_this_process: "WeakValueDictionary[str, Writer]" = WeakValueDictionary()


class Writer(Calls):
    """Adds points to a run. `epochal.attach` gives one, and a `Run` is one.

    It also works in a process that it is handed to, by a fork, a pool or a data set. Each call there writes to disk at
    once, so a pool may end its workers. After `finish`, the calls that record raise `UsageError`.
    """

    def __init__(self, meta: Meta, strict: bool) -> None:
        self._meta = meta
        self._points = Points(strict)
        self._rows = self._points.rows
        self._output = Output(self._points)
        self._progress = progress.Progress()
        self._records = self._is_finished = self._is_copy = False
        self._used: set[str] = set()
        self._artifacts: Artifacts | None = None
        self._before_flush: list[Callable[[], object]] = []
        self._before_finish, self._ends_well = ExitStack(), True
        self._key = secrets.token_hex(8)
        _in_this_process[self._key] = self

    def _record(self, spool: Spool, sender: Sender | None) -> Self:
        return self._send_to(SpoolOutput(self._points, spool, sender))

    def _record_beside(self, meta: Meta) -> Self:
        """Record to a new spool that starts no attempt."""
        spool = Spool.create(_home.home(), meta)
        return self._record(spool, Sender(SpoolClient(spool, Transport(meta.url), Notices())) if meta.url else None)

    def _send_to(self, output: SpoolOutput) -> Self:
        self._output, self._records = output, True
        process.register(self)
        return self

    @property
    def id(self) -> str:
        """The run's id."""
        return self._meta.run

    def _log_checked(self, values: Mapping[str, Any], step: object) -> None:
        output = self._open()
        self._points.add(values, step)
        if self._is_copy:  # A pool may kill this process as soon as its task returns.
            self._rows.layouts.clear()
            output.drain(send=False)
            progress.mark_beside(self.id, self._meta.parent or self._meta.writer)
        elif len(self._rows.items) >= FULL_ITEMS:
            output.drain()

    def flush(self, timeout: float = 10) -> bool:
        """Put everything so far on disk, then wait until the server has it, checkpoints included.

        Args:
            timeout: The seconds without progress after which it gives up. With 0 it only writes to disk.

        Returns:
            Whether the server has everything. An outage raises nothing, and offline it is always False.
        """
        self._collect()
        with self._progress.paused():
            return self._output.flush(timeout)

    def before_flush(self, action: Callable[[], object]) -> None:
        """For an integration that holds values back: have it log them before each `flush` and each save.

        Args:
            action: Only this process calls it.
        """
        self._before_flush.append(action)

    def before_finish(self, action: Callable[[bool], object]) -> None:
        """Have something logged at the end, however that comes: by a call, an exit, an exception or a signal.

        Args:
            action: It is told whether the script has ended well. Only this process calls it, and only once.
        """
        self._before_finish.callback(lambda: action(self._ends_well))

    def _collect(self) -> None:
        for action in self._before_flush:
            action()

    def finish(self) -> None:
        """Deliver what is left, for as long as that makes progress. Leaving a `with` block or the process does too.

        Raises:
            SpoolError: Records were lost.
        """
        self._end(None)

    def _note_use(self, noted: _lineage.Noted) -> None:
        use = noted.use
        if use.id not in self._used and (use.kind, use.run) != ("checkpoint", self.id):
            self._open().add_use(noted.for_run_at(self._meta.url))
            self._used.add(use.id)

    def _with_artifacts(self) -> "Artifacts":
        from epochal._artifacts.tracking import Artifacts

        self._artifacts = self._artifacts or Artifacts(self._meta, is_side_writer=type(self) is Writer)
        return self._artifacts

    def _open(self) -> Output:
        """Where to write now. In another process, the first call makes a spool of its own."""
        if self._is_finished:
            raise UsageError(f"Run {self.id} has been finished in this process. Call epochal.init again to go on.")
        if self._records and not isinstance(self._output, SpoolOutput):
            own = self._meta  # Before the server has numbered the attempt, a copy can only be a side writer.
            parent = own.parent or own.writer
            self._record_beside(
                Meta(url=own.url, run=own.run, project=own.project, attempt=own.attempt, node=own.node, parent=parent)
            )
        return self._output

    def _end_implicitly(self, error: BaseException | None) -> None:
        """The process ends with `error`, or opens another run."""
        self._end(error)

    def _end(self, error: BaseException | None) -> None:
        self._before_flush, self._ends_well = [], ending.is_clean(error)
        try:
            self._before_finish.close()
        finally:
            self._close(error)

    def _close(self, error: BaseException | None) -> None:
        if self._is_finished:
            return
        self._is_finished = not self._is_copy  # The next task in this process may be handed the same run.
        self._rows.layouts.clear()
        process.unregister(self)
        output = self._output
        try:
            if output.alerts:
                output.alerts.release(at_end=True)
            output.end(error)
        finally:
            self._output = Output(self._points)
            problem = output.close()
        if problem and ending.is_clean(error):
            raise problem

    def _disown(self) -> None:
        """In a forked child, which has none of the threads and must leave the spool to its parent."""
        self._output.disown()
        self._artifacts = None
        self._before_flush, self._before_finish = [], ExitStack()
        self._output, self._is_copy = Output(self._points), True
        self._rows = self._points.rows = Rows()
        self._progress = progress.Progress()
        self._points.on_progress = self._progress.work

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_of, (self._key, self._blank(), self._records)

    def _blank(self) -> Callable[[], "Writer"]:
        """What makes one like it in another process."""
        return partial(Writer, self._meta, self._points.strict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._end(error)


def _copy_of(key: str, make: Callable[[], Writer], records: bool) -> Writer:
    """However often it is unpickled, a process has one."""
    if (writer := _in_this_process.get(key)) is None:
        writer = _in_this_process[key] = make()
        writer._key, writer._records, writer._is_copy = key, records, True
    return writer
