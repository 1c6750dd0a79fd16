"""The calls of a `Writer` that record something."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any

import numpy as np

from epochal import _masking
from epochal._spool.staging import LoggedFile
from epochal._stalls import progress
from epochal._tracking import images, media_lists
from epochal._tracking.description import Description
from epochal._tracking.output import Output
from epochal._tracking.points import read_value
from epochal._tracking.rows import FULL_ITEMS, Rows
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


class Calls(ABC):
    _progress: progress.Progress
    _rows: Rows
    _output: Output
    _is_copy: bool

    @abstractmethod
    def _log_checked(self, values: Mapping[str, Any], step: object) -> None: ...

    @abstractmethod
    def _open(self) -> Output: ...

    @abstractmethod
    def _with_artifacts(self) -> "Artifacts": ...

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
