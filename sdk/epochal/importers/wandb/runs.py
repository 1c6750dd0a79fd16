"""Turns the records of a W&B run, which a resume spreads over several folders, into one staged run."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from epochal import _masking
from epochal.importers import media
from epochal.importers.staging import EARLIEST_DATE, NoMetricsError, Stage, quoted
from epochal.importers.wandb import records, trees
from epochal.importers.wandb.console import Console
from epochal.importers.wandb.folder import Folder
from epochal.importers.wandb.trees import Tree
from epochal.importers.wandb.values import Values
from epochal.protocol import limits, mlflow
from epochal.protocol.base import check_metric_name
from epochal.protocol.definitions import DefineSeries
from epochal.protocol.runs import Source
from epochal.protocol.secrets import mask_config

_OWN_FILES = frozenset({"config.yaml", "wandb-metadata.json", "wandb-summary.json"})
_GOALS = {1: "min", 2: "max"}
_INTERRUPTED = 255


def read(logs: Sequence[Path], open_log: Callable[[Path], IO[bytes]], stage: Stage) -> None:
    """The logs have one name. They are the parts of a run, copies of those, or runs of other projects with that id."""
    parts: dict[str, dict[int, Path]] = {}
    for log in sorted(logs, key=lambda log: log.stat().st_size):
        with log.open("rb") as file:
            first = next((record.run for record in records.read(file, lambda _: None) if record.HasField("run")), None)
        if first is None:
            stage.note(f"{_shown(log)} ends before its first record, as that of a run that was killed at once does.")
        else:  # Of two copies, the longer stays.
            parts.setdefault(f"{first.project}/{first.run_id}", {})[first.start_time.ToNanoseconds()] = log
    if not parts:
        raise NoMetricsError("It holds no run. One that was killed in its first seconds leaves such a file.")
    for key, by_start in parts.items():
        # Other machines may use the same id, or hold a later part alone. Neither must replace this run.
        reader = _Run(stage, f"{key}/{min(by_start)}")
        for start, log in sorted(by_start.items()):
            with open_log(log) as file:
                found = records.read(file, lambda text: stage.note(f"{_shown(log)} {text}"))  # noqa: B023
                reader.read(found, log, is_last=start == max(by_start))
        reader.finish()


def _shown(log: Path) -> str:
    return f"{log.parent.name}/{log.name}"


class _Run:
    def __init__(self, stage: Stage, key: str) -> None:
        self._stage, self._run = stage, stage.run(key)
        self._labels = self._run.labels
        self._highest = -1
        self._first = self._last = math.nan
        self._tags: list[str] = []
        self._own_tags: dict[str, str] = {}
        self._definitions: dict[str, dict[str, Any]] = {}

    def read(self, found: Iterable[Any], log: Path, is_last: bool) -> None:
        self._log, folder = log, Folder(log)
        self._values, self._console = Values(self._stage, self._run, folder), Console(self._stage, self._run)
        self._started, self._counts_steps = math.nan, True
        self._shift: int | None = None
        self._labels |= {"outcome": "interrupted", "cause": "it had not ended in W&B's log when it was imported"}
        self._named: set[str] = set()
        for record in found:
            kind = record.WhichOneof("record_type")
            if take := getattr(self, f"_on_{kind}", None):
                try:
                    take(getattr(record, kind))
                except (ValueError, RecursionError, OverflowError):
                    self._stage.skip(f"{kind} records that cannot be read", f"number {record.num}")
        self._console.flush(is_over=not is_last or self._labels["outcome"] != "interrupted")
        for name, value in trees.leaves(self._run.summary):
            if isinstance(value, dict):
                self._values.add(name, max(self._highest, 0), None, value)
        self._run.summary = self._results(self._run.summary, "")
        self._take_files(folder)

    def _on_run(self, run: Any) -> None:
        if math.isnan(self._started):
            self._started = self._saw(run.start_time.ToNanoseconds() / 1e9)
            if run.branch_point.run == run.run_id and run.branch_point.metric == "_step":
                self._highest, self._shift = int(run.branch_point.value), 0
                self._stage.purge(self._run, self._highest + 1)
            elif run.branch_point.run:
                self._stage.note(f"It is a fork of {quoted(run.branch_point.run)}, which has its earlier history.")
        self._labels.setdefault("name", mlflow.run_name(run.run_id))
        self._labels["project"] = mlflow.project_name(run.project or "uncategorized")
        self._labels |= {
            field: mlflow.run_name(text)
            for field, text in (("name", run.display_name), ("group", run.run_group))
            if text.strip()
        }
        if run.notes:
            self._labels["notes"] = _masking.mask(run.notes).replace("\0", "")[: limits.MIB]
        if run.git.commit:
            self._labels["git"] = Source(commit=mlflow.run_name(run.git.commit))
        self._tags = list(run.tags) or self._tags
        self._own_tags |= {key: value for key, value in (("job_type", run.job_type), ("sweep", run.sweep_id)) if value}
        self._on_config(run.config)
        self._on_summary(run.summary)

    def _on_telemetry(self, telemetry: Any) -> None:
        self._counts_steps &= not telemetry.feature.set_step_log

    def _on_config(self, config: Any) -> None:
        trees.apply(self._run.config, config.update, config.remove)
        _masking.learn(self._run.config)

    def _on_summary(self, summary: Any) -> None:
        own = [item for item in summary.update if not item.latest_from_history]
        trees.apply(self._run.summary, own, summary.remove)

    def _on_history(self, history: Any) -> None:
        row: Tree = {}
        for item in history.item:
            trees.put(row, trees.path_of(item), trees.value_of(item))
        step, time = row.get("_step", history.step.num), row.get("_timestamp")
        if not isinstance(step, int | float):
            raise ValueError("its step is no number")
        time = self._saw(time) if isinstance(time, int | float) else None
        step = self._place(int(step))
        for key in row.keys() & self._run.summary.keys():
            trees.remove_logged(self._run.summary, key, row[key])
        for name, value in trees.leaves(row):
            if isinstance(value, int | float):
                self._stage.add(self._run, name, step, time, float(value))
            elif isinstance(value, dict):
                self._values.add(name, step, time, value)
            elif value is not None:
                self._values.add_text(name, step, value if isinstance(value, str) else json.dumps(value))

    def _place(self, step: int) -> int:
        """Offline, a resumed run counts from 0 again. Steps that the script gave stay as they are."""
        if self._shift is None:
            self._shift = self._highest + 1 if step == 0 and self._counts_steps else 0
            if self._shift:
                self._stage.note(f"{_shown(self._log)} counts from 0 again, so its steps go on from {self._shift:,}.")
            elif step <= self._highest:
                self._stage.note(f"{_shown(self._log)} goes back to step {step:,}. The earlier points there stay too.")
        self._highest = max(self._highest, step + self._shift)
        return step + self._shift

    def _on_metric(self, metric: Any) -> None:
        if metric.expanded_from_glob:
            return
        name = check_metric_name(metric.name or metric.glob_name)
        fields = self._definitions.pop(name, {})
        fields = {} if metric._control.overwrite else fields
        chosen = [statistic for statistic in trees.STATISTICS if getattr(metric.summary, statistic)]
        chosen += [_GOALS.get(metric.goal, "min")] if metric.summary.best else []
        axes = {"_step": "step", "_runtime": "elapsed", "_timestamp": "time"}
        x = metric.step_metric
        x = axes.get(x) or (f"metric:{x}" if x in axes.values() else x)
        given = {"x": x, "summary": next(iter(chosen), None), "hidden": metric.options.hidden}
        self._definitions[name] = fields | {key: value for key, value in given.items() if value}

    def _on_output(self, output: Any) -> None:
        self._saw(output.timestamp.ToNanoseconds() / 1e9)
        self._console.write(output.output_type, output.line)

    _on_output_raw = _on_output

    def _on_output_logger(self, output: Any) -> None:
        self._console.write("logger", output.line.removesuffix("\n") + "\n")

    def _on_files(self, files: Any) -> None:
        self._named.update(file.path.replace("\\", "/") for file in files.files)

    def _on_exit(self, ending: Any) -> None:
        code = ending.exit_code
        outcome = "finished" if not code else "cancelled" if code == _INTERRUPTED else "failed"
        self._labels |= {"outcome": outcome, "cause": f"it exited with {code}" if code else None}
        self._saw(self._started + ending.relative_time_ms / 1000)

    def _on_stats(self, stats: Any) -> None:
        self._saw(stats.timestamp.ToNanoseconds() / 1e9)
        self._stage.skip("samples of system metrics")

    def _on_artifact(self, artifact: Any) -> None:
        if artifact.type != "run_table":
            self._stage.skip("artifacts, which W&B keeps outside the run's folder", name=artifact.name)

    def _on_use_artifact(self, use: Any) -> None:
        self._stage.skip("uses of artifacts", name=use.name)

    def _on_alert(self, alert: Any) -> None:
        self._console.write("alert", f"Alert ({alert.level or 'INFO'}): {alert.title}: {alert.text}\n")

    def _saw(self, time: float) -> float:
        if EARLIEST_DATE <= time <= limits.TIME_MAGNITUDE:
            self._first, self._last = min(time, self._first), max(time, self._last)
        return time

    def _take_files(self, folder: Folder) -> None:
        listing = dict(folder.listing())
        for name, path in (dict.fromkeys(sorted(self._named)) | listing).items():
            if name.startswith("media/") or name in _OWN_FILES or (name == "output.log" and self._run.console):
                continue
            if name not in listing:
                self._stage.skip("saved files that are not in the run's folder", name=name)
            elif path is None:
                what = "links out of the run's folder, as wandb.save makes (a copy by `cp -rL` has their files)"
                self._stage.skip(what, name=name)
            else:
                try:
                    media.check_file_name(name)
                    self._run.files[name] = path
                except ValueError as error:
                    self._stage.skip("saved files whose names no file can have", str(error), name=name)

    def finish(self) -> None:
        run = self._run
        run.config = mask_config(run.config)
        if self._first <= self._last:
            self._labels |= {"started": self._first, "ended": self._last}
        tags = [*(f"{key}:{value}" for key, value in self._own_tags.items()), *self._tags]
        tags = list(dict.fromkeys(filter(None, map(mlflow.run_name, tags))))
        for tag in tags[limits.TAGS_PER_RUN - 1 :]:
            self._stage.skip(f"tags past a run's {limits.TAGS_PER_RUN}", name=tag)
        self._labels["tags"] = tuple(tag for tag in tags[: limits.TAGS_PER_RUN - 1] if tag != "imported")
        for name, fields in self._definitions.items():
            try:
                run.definitions[name] = DefineSeries(**fields)
            except ValidationError:
                self._stage.skip("definitions that cannot be read", name=name)

    def _results(self, tree: Tree, prefix: str) -> Tree:
        """Without media, and without the one statistic that a series' definition gives anyway."""
        found = {}
        for key, value in tree.items():
            if isinstance(value, dict) and value:
                is_derived = (
                    len(value) == 1 and prefix + key in self._run.series and value.keys() <= {*trees.STATISTICS}
                )
                if "_type" in value or is_derived or not (value := self._results(value, f"{prefix}{key}.")):
                    continue
            found[key] = value
        return found
