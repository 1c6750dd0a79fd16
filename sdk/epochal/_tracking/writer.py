"""Logging, and the life of what logs: its end, and its copies in other processes."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from typing_extensions import Self

from epochal import _home, _lineage, _masking
from epochal._errors import UsageError
from epochal._notices import Notices
from epochal._spool.client import SpoolClient
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool
from epochal._spool.staging import LoggedFile
from epochal._stalls import progress
from epochal._tracking import ending, images, media_lists, process
from epochal._tracking.description import Description
from epochal._tracking.output import Output, SpoolOutput
from epochal._tracking.points import Points, read_value
from epochal._tracking.rows import FULL_ITEMS, Rows
from epochal._transport import Transport
from epochal.protocol import limits
from epochal.protocol.batch import NO_STEP
from epochal.protocol.definitions import Statistic
from epochal.protocol.describing import Level
from epochal.protocol.files import MediaKind

if TYPE_CHECKING:
    from epochal._artifacts.artifact import Artifact
    from epochal._artifacts.logged import LoggedArtifact
    from epochal._artifacts.tracking import Artifacts

Captions = str | Sequence[str | None] | None

_are_floats = frozenset({float, np.float64, np.float32}).issuperset
_FEW = 4
"""Up to this many values, a loop is cheaper than checking them all at once."""
_STEP_LIMIT = limits.STEP_MAGNITUDE
_in_this_process: "WeakValueDictionary[str, Writer]" = WeakValueDictionary()


class Writer:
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

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Record values as they are now. It appends to memory, and never waits for the network.

        Args:
            values: Numbers, NumPy scalars or one-element tensors, by name. Nested dicts join their keys with `/`.
                An empty dict only shows that the run has not stalled.
            step: By default, each name counts on from its own highest step.

        Raises:
            UsageError: A value is bad, and the run is strict. Otherwise that value alone is dropped, with a warning.
        """
        # The usual call repeats names that were checked before, and runs as little code as it can: see `rows`.
        if type(values) is dict and (step is None or (type(step) is int and -_STEP_LIMIT < step < _STEP_LIMIT)):
            rows = self._rows
            if (layout := rows.layouts.get(tuple(values))) is not None:
                row: list[Any] = [layout, NO_STEP if step is None else step, time()]
                try:
                    if len(values) > _FEW and _are_floats(map(type, values.values())):
                        row += values.values()
                    else:
                        for value in values.values():
                            row.append(value if type(value) is float else read_value(value))
                except ValueError:
                    pass  # The checked path names the bad value, and keeps the others.
                else:
                    rows.items += row
                    if len(rows.items) >= FULL_ITEMS:
                        self._output.drain()
                    return
        self._log_checked(values, step)

    def _log_checked(self, values: Mapping[str, Any], step: object) -> None:
        output = self._open()
        self._points.add(values, step)
        if self._is_copy:  # A pool may kill this process as soon as its task returns.
            self._rows.layouts.clear()
            output.drain(send=False)
            progress.mark_beside(self.id, self._meta.parent or self._meta.writer)
        elif len(self._rows.items) >= FULL_ITEMS:
            output.drain()

    def log_scalar(self, name: str, value: Any, step: int | None = None) -> None:
        """The same as `log({name: value}, step)`."""
        self.log({name: value}, step)

    def log_histogram(self, name: str, values: Any, step: int | None = None, *, edges: Any = None) -> None:
        """Record how values are distributed. They are binned where they live, so a GPU's are not copied to the host.

        Args:
            name: What it is shown under.
            values: A tensor, an array or a list, of any shape. NaN and infinities are counted apart.
            step: As in `log`.
            edges: With these, `values` are counts that were binned already, as `numpy.histogram` gives them.
        """
        self._progress.marks += 1
        output = self._open()
        output.add_histogram(name, values, step, edges)
        if self._is_copy:
            output.drain(send=False)

    def log_text(self, name: str, text: str, step: int | None = None) -> None:
        """Record a text, such as a generated sample. It is copied to the spool, and uploaded in the background.

        Args:
            name: What it is shown under.
            text: Secrets in it are masked. Anything but a string is a bad value, as in `log`.
            step: As in `log`.
        """

        def content() -> list[LoggedFile]:
            if not isinstance(text, str):
                raise ValueError(f"it is a {type(text).__name__}, not a str")
            return [LoggedFile("text.txt", _masking.mask(text).encode(errors="replace"))]

        self._progress.marks += 1
        self._open().add_media("text", name, step, content)

    def log_image(self, name: str, image: Any, step: int | None = None, *, caption: Captions = None) -> None:
        """Record an image or several, as `log_text` does a text.

        Args:
            name: What it is shown under.
            image: An array or tensor (HW, HWC or CHW), a PIL image, a Matplotlib figure, or an image file. Integers
                run from 0 to 255, and floats from 0 to 1, or over their own range if that is wider. A list of these
                or a batch (NCHW or NHWC) is shown as a grid.
            step: As in `log`.
            caption: One line that is shown with it, or a list with one for each image.
        """
        self._log_list("image", name, step, image, caption, images.split, images.encode)

    def log_figure(self, name: str, figure: Any, step: int | None = None, *, caption: Captions = None) -> None:
        """Record a Matplotlib figure as an image that is cropped to what it shows. The figure stays open.

        Args:
            name: What it is shown under.
            figure: A figure, its Axes, a seaborn grid, or `pyplot` itself for the current one. Or a list of these.
            step: As in `log`.
            caption: As in `log_image`.
        """
        self._log_list("image", name, step, figure, caption, images.split, partial(images.draw, bbox_inches="tight"))

    def log_video(
        self, name: str, video: Any, step: int | None = None, *, fps: float = 10, caption: Captions = None
    ) -> None:
        """Record a video or several, as `log_text` does a text.

        Args:
            name: What it is shown under.
            video: An array or tensor (THW, THWC or TCHW) or a list of frames, with values as in `log_image`; or an
                MP4, WebM, GIF or WebP file. A list of these or a batch (NTCHW or NTHWC) is shown as a grid.
            step: As in `log`.
            fps: Frames a second. A file keeps its own.
            caption: As in `log_image`.
        """
        from epochal._tracking import videos

        self._log_list("video", name, step, video, caption, videos.split, partial(videos.encode, fps=fps))

    def log_audio(
        self,
        name: str,
        audio: Any,
        step: int | None = None,
        *,
        sample_rate: float | None = None,
        caption: Captions = None,
    ) -> None:
        """Record a sound or several, as `log_text` does a text.

        Args:
            name: What it is shown under.
            audio: Samples (T, TC or CT, with 1 or 2 channels), or a WAV, MP3, Ogg, FLAC or M4A file. Floats run from
                -1 to 1, and are turned down if they go beyond. A list of these or a batch (NT or NCT) is several.
            step: As in `log`.
            sample_rate: Samples a second. Only a file needs none.
            caption: As in `log_image`.
        """
        from epochal._tracking import sounds

        encode = partial(sounds.encode, sample_rate=sample_rate)
        self._log_list("audio", name, step, audio, caption, sounds.split, encode)

    def _log_list(self, kind: MediaKind, name: str, step: object, *arguments: Any) -> None:
        """The arguments are those of `media_lists.files`."""
        self._progress.marks += 1
        self._open().add_media(kind, name, step, partial(media_lists.files, *arguments))

    def log_table(self, name: str, rows: Any, step: int | None = None, *, columns: Iterable[Any] | None = None) -> None:
        """Record a table, such as a model's predictions, as `log_text` does a text.

        Args:
            name: What it is shown under.
            rows: A list of dicts, a dict of columns, a DataFrame, or a list of lists. A cell may be a number, a text, a
                date, a list, a dict, a tensor, a PIL image, or an `Image`, `Video` or `Audio`.
            step: As in `log`.
            columns: The names for rows that are lists. Otherwise it chooses the columns to keep, and their order.
        """
        from epochal._tracking import tables

        self._progress.marks += 1
        self._open().add_media("table", name, step, partial(tables.encode, rows, columns))

    def log_file(
        self,
        name: str | os.PathLike[str],
        path: str | os.PathLike[str] | None = None,
        step: int | None = None,
        *,
        replace: bool = False,
    ) -> None:
        """Record a file, as `log_text` does a text. It has been copied when this returns.

        Args:
            name: What it is shown under. Given alone, it is the path, and the file's own name is used.
            path: The file.
            step: As in `log`.
            replace: Keep only the newest of those that the run logs so under this name. No restore rewinds it.
        """
        source = name if path is None else path

        def content() -> list[LoggedFile]:
            if not isinstance(source, str | os.PathLike):
                raise ValueError(f"it is a {type(source).__name__}, not a path")
            return [LoggedFile(Path(source).name, Path(source))]

        self._progress.marks += 1
        self._open().add_media("file", Path(str(name)).name if path is None else str(name), step, content, replace)

    def log_artifact(
        self,
        name: str,
        path: str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]],
        *,
        type: str | None = None,
        description: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        aliases: Sequence[str] = (),
    ) -> "LoggedArtifact":
        """Store files as the next version of one of the project's artifacts, unless they are the same as its latest.

        What the server lacks has been copied to the spool when this returns, and is uploaded in the background.

        Args:
            name: Up to 128 letters, digits, `_`, `-` and `.`.
            path: A file, a folder, or a dict of paths in the artifact to files and folders. Links are followed. A
                folder's `.env` and key files are left out.
            type: Such as `dataset` or `model`. The first that an artifact is given stays.
            description: A text about this version.
            metadata: Values that JSON can hold. Other metadata, or another description, also makes a new version.
            aliases: Names to move to this version, such as `best`.

        Raises:
            UsageError: An argument is bad, and the run is strict. Otherwise the artifact is dropped, with a warning.
        """
        self._progress.marks += 1
        with self._progress.paused():
            return self._with_artifacts().log(self._open(), name, path, type, description, metadata, aliases)

    def use_artifact(self, ref: str, *, type: str | None = None) -> "Artifact":
        """Find a version of an artifact, and record that the run uses it. It waits for what the run is still logging.

        Other ranks, and the attempts after a resume, get the version that the same `ref` first gave.

        Args:
            ref: `NAME:latest` or just `NAME`, `NAME:v3` or `NAME:ALIAS`, with `PROJECT/` before it for another project.
            type: The type that it must have, if it has one.

        Raises:
            NotFoundError: There is no such version.
            UnreachableError: The server did not answer within `EPOCHAL_RESTORE_TIMEOUT`.
            UsageError: It has another type, or the run is offline and has not logged it.
        """
        with self._progress.paused():
            return self._with_artifacts().use(self._open(), ref, type)

    def _with_artifacts(self) -> "Artifacts":
        from epochal._artifacts.tracking import Artifacts

        self._artifacts = self._artifacts or Artifacts(self._meta, is_side_writer=type(self) is Writer)
        return self._artifacts

    def define_series(
        self, name: str, *, x: str | None = None, summary: Statistic | None = None, hidden: bool = False
    ) -> None:
        """Say how a series is shown. It holds for points that are logged already, and replaces an earlier call's.

        Args:
            name: In it, `*` stands for any text. A series' own definition wins over globs, and a later glob over an
                earlier one.
            x: The axis of its chart: another series such as `"epoch"`, or `"step"`, `"elapsed"` or `"time"`.
            summary: The one number that stands for it in tables: `"min"`, `"max"`, `"mean"`, `"first"` or `"last"`.
                With `"none"` it gets no column.
            hidden: It gets no chart unless someone asks for one.
        """
        self._describe(lambda it: it.define(name, {"x": x, "summary": summary, "hidden": hidden}))

    def set_summary(self, values: Mapping[str, Any]) -> None:
        """Record results that are no series, such as a test score. Tables show them, and filters read `summary.KEY`.

        Args:
            values: Numbers, text, tensors, lists or nested dicts. Each key is replaced whole, and the others stay.
                Secrets are masked as in a config. A bad value is dropped alone, as in `log`.
        """
        self._describe(lambda it: it.set_summary(values))

    def remove_summary(self, *keys: str) -> None:
        """Remove what `set_summary` has set, in this attempt or an earlier one.

        Args:
            *keys: Keys of the top level.
        """
        self._describe(lambda it: it.remove_summary(keys))

    def update(
        self,
        *,
        name: str | None = None,
        group: str | None = None,
        notes: str | None = None,
        tags: Sequence[str] | None = None,
        add_tags: Sequence[str] | None = None,
        remove_tags: Sequence[str] | None = None,
    ) -> None:
        """Change the run's labels. Those that are not given stay as they are.

        Args:
            name: Its label.
            group: An empty one takes it out of its group.
            notes: Secrets in them are masked.
            tags: They replace all that it has.
            add_tags: They leave the others as they are.
            remove_tags: So do these.
        """
        labels = {"name": name, "group": group, "notes": notes}
        tagging = {"tags": tags, "add_tags": add_tags, "remove_tags": remove_tags}
        self._describe(lambda it: it.label({k: v for k, v in (labels | tagging).items() if v is not None}))

    def _describe(self, change: Callable[[Description], None]) -> None:
        if description := self._open().description:
            change(description)
            if self._is_copy:
                description.record()

    def alert(self, title: str, text: str = "", level: Level = "info") -> None:
        """Tell the run's webhooks and email of something, and add it to the run's events.

        A title goes out at most once a minute, and each level five times. The rest go out as one that counts them.

        Args:
            title: One line.
            text: What else there is to say. Secrets in both are masked.
            level: `"info"`, `"warning"` or `"error"`.
        """
        if alerts := self._open().alerts:
            alerts.add(title, text, level)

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
