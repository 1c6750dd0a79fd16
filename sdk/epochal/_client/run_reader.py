"""The calls of a `RunHandle` that only read."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from typing_extensions import Self

from epochal import _globs
from epochal._client import files as run_files
from epochal._client import lineage, tables
from epochal._client.checkpoint import Checkpoint, selector_of
from epochal._client.console import Lines
from epochal._client.files import Media
from epochal._client.histograms import Histogram, from_reply
from epochal._client.replies import (
    AttemptDetails,
    MetricSummary,
    RunDetails,
    RunFile,
    RunLineage,
    TimelineDetails,
)
from epochal._client.series import Scalars, joined, long_frame, of_page, wide_frame
from epochal._client.tables import Table
from epochal._errors import NotFoundError
from epochal._retrying import retrying
from epochal._transport import Transport, route
from epochal.protocol import SYSTEM_PREFIX, checkpoints
from epochal.protocol import files as wire_files
from epochal.protocol import runs as wire
from epochal.protocol.policy import Mode
from epochal.protocol.runs import RunEvent


class RunReader:
    def __init__(self, transport: Transport, info: Any, *, live: bool = True) -> None:
        self._transport = transport
        self._info = wire.Run.model_validate(info)
        self._live = live
        self.id: str = self._info.id
        """The run's id."""
        self.project: str = self._info.project
        """The name of its project."""
        self.url: str = transport.url + self._address()
        """Its page in the dashboard."""

    @property
    def name(self) -> str:
        """Its label."""
        return self._current().name

    @property
    def status(self) -> wire.Status:
        """`queued` or `running`, and then `finished`, `failed`, `cancelled` or `lost`."""
        return self._current().status

    @property
    def attempt(self) -> int:
        """The newest attempt's number, or 0 before the first."""
        return self._current().attempt

    @property
    def config(self) -> dict[str, Any]:
        """Its config, with secrets masked."""
        return self._current().config

    @property
    def tags(self) -> list[str]:
        """Its tags."""
        return self._current().tags

    @property
    def summary(self) -> dict[str, MetricSummary]:
        """The summary of each series, by name."""
        return {name: cast(MetricSummary, one.model_dump()) for name, one in self._current().summary.items()}

    @property
    def results(self) -> dict[str, Any]:
        """What `set_summary` has set, and the number of each series that `define_series` has given a `summary`."""
        return cast(dict[str, Any], _with_floats(self._current().results))

    @property
    def series_definitions(self) -> dict[str, dict[str, Any]]:
        """The `x`, `summary` and `hidden` that `define_series` was given, by name or glob."""
        return {name: one.model_dump() for name, one in self._current().definitions.items()}

    def details(self) -> RunDetails:
        """Return all that the server says about it, such as its `cause`, `error` and `warnings`."""
        return cast(RunDetails, self._current().model_dump(mode="json"))

    def attempts(self) -> list[AttemptDetails]:
        """Return each start of the run: how it ended, its host, and its environment."""
        return list(self._transport.items(self._address("attempts")))

    def events(self) -> list[RunEvent]:
        """Return what has happened to the run, such as starts, restores and its end, the oldest first."""
        return [RunEvent.model_validate(event) for event in self._transport.items(self._address("events"))]

    def lineage(self) -> RunLineage:
        """Return the checkpoints and artifacts that the run has read, those that it made, and who has read them."""
        return cast(RunLineage, lineage.fetch(self._transport, self._address("lineage")))

    def timeline(self) -> TimelineDetails:
        """Return where the run's time went, its goodput, and its events in words with what each cost."""
        return cast(TimelineDetails, self._transport.call("GET", self._address("timeline")))

    def scalars(self, name: str, *, superseded: bool = False) -> Scalars:
        """Read a whole series.

        Args:
            name: The metric.
            superseded: Give the points that a rewind set aside instead.
        """
        return joined(list(self._scalar_pages(name, superseded)))

    def _scalar_pages(self, name: str, superseded: bool = False) -> Iterator[Scalars]:
        return map(of_page, self._transport.pages(self._address("scalars"), {"name": name, "superseded": superseded}))

    def to_pandas(self, names: Sequence[str] | None = None, *, long: bool = False) -> Any:
        """Read series into a DataFrame.

        Args:
            names: The metrics. By default, all but the `system/` ones.
            long: Give a row for each point, with its `name`, `step`, `time` and `value`.

        Returns:
            By default, a column for each series, indexed by step. A step that was logged twice has two rows.

        Raises:
            UsageError: pandas is not installed.
        """
        if names is None:
            names = [name for name in self._request("GET")._info.summary if not name.startswith(SYSTEM_PREFIX)]
        series = {name: self.scalars(name) for name in ([names] if isinstance(names, str) else names)}
        return long_frame(series) if long else wide_frame(series)

    def last_step(self) -> int | None:
        """Return the highest step of its series, histograms and media, apart from `system/` series and files."""
        steps = [one["last_step"] for name, one in self.summary.items() if not name.startswith(SYSTEM_PREFIX)]
        for listing in ("media-names", "histogram-names"):
            steps += [
                one["last_step"] for one in self._transport.items(self._address(listing)) if one.get("kind") != "file"
            ]
        return max(steps, default=None)

    def histogram_names(self) -> list[str]:
        """Return the names under which the run has histograms, in the order of their first."""
        return [item["name"] for item in self._transport.items(self._address("histogram-names"))]

    def histograms(self, name: str) -> list[Histogram]:
        """Read all the histograms of a name, in step order.

        Args:
            name: As in `log_histogram`, or `gradients/` or `weights/` and the name of a watched parameter.

        Raises:
            NotFoundError: The run has none of that name.
        """
        return list(map(from_reply, self._transport.items(self._address("histograms"), {"name": name})))

    def media(self, name: str | None = None) -> list[Media]:
        """List the texts, images, videos, sounds, tables and files that the run logged.

        Args:
            name: Only those that were logged under this name.

        Returns:
            The media, by name and then by step. A list that was logged gives one for each of its items.
        """
        found = map(wire_files.Media.model_validate, self._transport.items(self._address("media"), {"name": name}))
        return [Media(self._transport, info, index) for info in found for index in range(1 + len(info.further_files))]

    def table(self, name: str, step: int | None = None) -> Table:
        """Find a table that the run logged.

        Args:
            name: The name that it was logged under.
            step: By default, the highest.

        Returns:
            The table, whose rows are read when they are asked for.

        Raises:
            NotFoundError: There is no such table, or none at that step.
        """
        return tables.find(self._transport, self.id, name, step)

    def files(self) -> list[RunFile]:
        """Return the job's outputs and the logged files."""
        return list(self._transport.items(self._address("files")))

    def download_files(self, directory: str | os.PathLike[str], *globs: str) -> Path:
        """Write the job's outputs and the logged files under their own paths, verified.

        Args:
            directory: Where to write them.
            *globs: They choose among the files, as those of a job's `outputs` do.

        Returns:
            The directory.

        Raises:
            NotFoundError: No file matches the globs.
        """
        run_files.download(self._transport, self.id, self._files(globs), Path(directory), lambda _: None)
        return Path(directory)

    def _files(self, globs: Sequence[str]) -> list[wire_files.RunFile]:
        chosen = _globs.matcher(globs or None)
        found = [file for file in run_files.listed(self._transport, self.id) if chosen(file.path)]
        if globs and not found:
            raise NotFoundError(f"Run {self.id} has no file that matches {' or '.join(map(repr, globs))}.")
        return found

    def logs(self, *, follow: bool = False, node: int | None = None) -> Iterator[str]:
        """Read the console output.

        Args:
            follow: Go on until the run has ended, through any outage of the server.
            node: Only this node's. By default, each line of a job of several nodes starts with `[node K]`.

        Yields:
            The text, in pieces.
        """
        cursor, attempt, lines = 0, None, Lines()
        has_nodes = node is None and self._info.job is not None and self._info.job.nodes > 1

        def read() -> tuple[bool, Any]:
            ended = not follow or self._request("GET")._info.status in wire.ENDED
            return ended, self._transport.call("GET", self._address("console"), params={"cursor": cursor, "node": node})

        while True:
            ended, page = retrying(read, math.inf if follow else 0)
            has_nodes |= node is None and any(piece.get("node") for piece in page["items"])
            for piece in page["items"]:
                rest = lines.finish() if piece["attempt"] != attempt else ""
                cursor, attempt = piece["number"], piece["attempt"]
                if text := rest + lines.feed(piece["node"], piece["text"]) if has_nodes else piece["text"]:
                    yield text
            if page["next_cursor"] is None:
                if ended:
                    yield from filter(None, [lines.finish()])
                    return
                time.sleep(0.3)

    def checkpoints(self, *, pruned: bool = False) -> list[Checkpoint]:
        """List the run's checkpoints.

        Args:
            pruned: Give the records of those that were pruned, instead of those that are kept.

        Returns:
            The checkpoints, the oldest first.
        """
        found = self._transport.items(self._address("checkpoints"), {"state": "pruned" if pruned else "kept"})
        return [Checkpoint(self._transport, checkpoints.Checkpoint.model_validate(info)) for info in found]

    def checkpoint(
        self, selector: str | int = "best", *, metric: str | None = None, mode: Mode | None = None
    ) -> Checkpoint:
        """Find one of the run's checkpoints.

        Args:
            selector: A step, `best`, `latest`, `step:N`, `@alias` or a checkpoint's id.
            metric: What `best` ranks by. By default it follows the policy.
            mode: Whether `min` or `max` is best.

        Raises:
            NotFoundError: There is no such checkpoint.
        """
        address = self._address("checkpoints", selector_of(selector))
        reply = self._transport.call("GET", address, params={"metric": metric, "mode": mode})
        return Checkpoint(self._transport, checkpoints.Checkpoint.model_validate(reply), self.id)._asked_for_as(
            selector_of(selector)
        )

    def _address(self, *rest: str) -> str:
        return route("runs", self.id, *rest)

    def _request(self, method: str, *rest: str, **options: Any) -> Self:
        self._info = wire.Run.model_validate(self._transport.call(method, self._address(*rest), **options))
        return self

    def _current(self) -> wire.Run:
        return self._request("GET")._info if self._live else self._info


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_floats(item) for item in value]
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value
