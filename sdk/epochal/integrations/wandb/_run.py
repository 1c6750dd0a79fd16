"""`wandb.Run`."""

import enum
import os
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from typing_extensions import Self

from epochal import Run as SdkRun
from epochal import UsageError, Writer
from epochal.integrations._common import warn_once
from epochal.integrations.wandb import _artifact
from epochal.integrations.wandb._artifact import Artifact
from epochal.integrations.wandb._config import Config, Values
from epochal.integrations.wandb._files import Files, fetch
from epochal.integrations.wandb._history import QUIET_SECONDS, History
from epochal.integrations.wandb._labels import Labels
from epochal.integrations.wandb._lacking import ignore, ignore_arguments, ignored_call, name_real_client
from epochal.integrations.wandb._options import Options
from epochal.integrations.wandb._ranks import Share
from epochal.integrations.wandb._resuming import Past
from epochal.integrations.wandb._summary import STATISTICS, Metric, Summary

_TICK_SECONDS = 1
_FILE_TICKS = 15
_LEVELS: dict[str, Literal["info", "warning", "error"]] = {"INFO": "info", "WARN": "warning", "ERROR": "error"}
_WATCHED = {"gradients": (False, True), "parameters": (True, False), "all": (True, True), None: (False, False)}
_in_this_process: "weakref.WeakValueDictionary[int, Run]" = weakref.WeakValueDictionary()


class AlertLevel(enum.Enum):
    INFO = "INFO"
    WARN = "WARN"
    ERROR = "ERROR"


class Run(Labels):
    """Made by `wandb.init`. In a process that it is handed to, each name counts its own steps."""

    def __init__(
        self, run: SdkRun, writer: Writer, options: Options, config: Config, past: Past, refusal: str = ""
    ) -> None:
        """`writer` takes all that has a name. It is `run`, except among the ranks of a job."""
        super().__init__(run, options)
        self._writer, self._config, self._past, self._refusal = writer, config, past, refusal
        self._history = history = History(writer, past)
        self._files = Files(writer, self._folder / "files")
        self._summary = Summary(
            history.summary_keys, history.summary_value, history.set_summary, history.remove_summary
        )
        self._watches: list[tuple[Any, Any]] = []
        self._watched = 0
        self._unspooled: dict[str, Artifact] = {}
        self._alerted: dict[str, float] = {}
        self._ended = threading.Event()
        _in_this_process[id(self)] = self

    def _start(self) -> None:
        self._run.before_flush(self._history.settle)
        self._run.before_finish(self._close)
        threading.Thread(target=self._keep, name="epochal-wandb", daemon=True).start()

    def _keep(self) -> None:
        ticks = 0
        while not self._ended.wait(_TICK_SECONDS):
            ticks += 1
            try:
                name_real_client()
                with self._history.lock:
                    if not self._ended.is_set():
                        self._history.settle(QUIET_SECONDS)
                        self._past.note(self._history.reached)
                if ticks % _FILE_TICKS == 0:
                    self._files.store_changed()
            except Exception as error:
                warn_once(f"Could not record the summary or the saved files of run {self.id}: {error!r}")

    def _close(self, _: bool) -> None:
        self._ended.set()
        name_real_client()
        self.unwatch()
        with self._history.lock:
            self._history.close()
            self._past.note(self._history.reached)
        self._files.close()

    def _disown(self) -> None:
        self._history.disown()
        self._files.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_of, (self._run, self._options)

    @property
    def epochal(self) -> SdkRun:
        """The run of the SDK, for checkpoints and all else that W&B has no call for."""
        if self._refusal:
            raise UsageError(self._refusal)
        self._past.may_be_rewound = True
        return self._run

    @property
    def config(self) -> Config:
        """The config, with what a job, a sweep or a fork has set."""
        return self._config

    @property
    def config_static(self) -> Values:
        """A copy of the config."""
        return Values(self._config.as_dict())

    @property
    def summary(self) -> Summary:
        """The last value of each key, and whatever the script sets here."""
        return self._summary

    @property
    def step(self) -> int:
        """The step that the next `log` without one goes to."""
        return self._history.step

    @property
    def resumed(self) -> bool:
        """Whether the run has been started before, as a restarted job has."""
        return self._past.is_resumed

    def log(self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None) -> None:
        """Add values to the row of the current step, or of `step`. Without a step, the row is then committed."""
        self._history.log(data, step, commit)

    def define_metric(
        self,
        name: str,
        step_metric: str | Metric | None = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        overwrite: bool | None = None,
        **lacking: Any,
    ) -> Metric:
        """Give a name, or all that start alike, another axis or another summary. Tables show the first summary."""
        ignore_arguments("define_metric", lacking)
        if not name or "*" in name[:-1]:
            raise UsageError(f"define_metric takes a name, in which * can only come last, and not {name!r}.")
        wanted = [word.strip().lower() for word in summary.split(",")] if summary else []
        for word in set(wanted) - {*STATISTICS, "none", "copy"}:
            ignore(f"define_metric(summary={word!r})")
        axis = step_metric.name if isinstance(step_metric, Metric) else step_metric
        axis = None if axis == "_step" else axis
        clock = {"_runtime": "elapsed", "_timestamp": "time"}
        syncs = axis is not None and axis not in clock and step_sync is not False
        known = tuple(word for word in wanted if word in (*STATISTICS, "none"))
        with self._history.lock:
            metric = self._history.results.define(Metric(name, axis, syncs, known, bool(hidden)), bool(overwrite))
        shown: Any = "none" if "none" in metric.summary else next(iter(metric.summary), None)
        x = clock.get(metric.step_metric, f"metric:{metric.step_metric}") if metric.step_metric else None
        self._writer.define_series(name, x=x, summary=shown, hidden=metric.hidden)
        return metric

    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> list[Any]:
        """Record the histograms and norms of each layer at the current step, once in `log_freq` updates."""
        if log not in _WATCHED:
            raise UsageError(f"watch has no log={log!r}. Use one of: gradients, parameters, all, None.")
        ignore_arguments("watch", {"log_graph": log_graph})
        weights, gradients = _WATCHED[log]
        first = self._watched if idx is None else idx
        for number, model in enumerate(_listed(models) if log else [], first):
            self._watched += 1
            what: dict[str, Any] = {"weights": weights, "gradients": gradients}
            name = f"graph_{number}" if number else None
            watch = self._run.watch(model, log_freq, step=lambda: self.step, name=name, **what)
            self._watches.append((weakref.ref(model), watch))
        return []

    def unwatch(self, models: Any = None) -> None:
        """Stop watching these models, or all."""
        for model, watch in self._watches.copy():
            if models is None or any(model() is one for one in _listed(models)):
                self._watches.remove((model, watch))
                watch.remove()

    def save(
        self,
        glob_str: str | os.PathLike[str],
        base_path: str | os.PathLike[str] | None = None,
        policy: str = "live",
        glob: bool = True,
    ) -> list[str]:
        """Store the files that match: `"now"`, at the `"end"`, or `"live"`, whenever they appear or change."""
        if "://" in (text := os.fsdecode(glob_str)):
            ignore("wandb.save of a URL")
            return []
        policy = "now" if self._history.is_copy else policy
        return self._files.save(Path(text), None if base_path is None else Path(base_path), policy, glob)

    def restore(self, name: str, run_path: str | None = None, replace: bool = False, root: str | None = None) -> Any:
        """Download a file that `save` has stored, and return it opened."""
        return fetch(name, run_path or self.id, replace, root or self.dir)

    def alert(
        self,
        title: str,
        text: str = "",
        level: str | AlertLevel | None = None,
        wait_duration: float | timedelta | None = None,
    ) -> None:
        """Tell the run's webhooks and email, unless this title went out within `wait_duration`."""
        word = level.value if isinstance(level, AlertLevel) else str(level or "INFO").upper()
        if word not in _LEVELS:
            raise UsageError(f"alert has no level {level!r}. Use one of: {', '.join(_LEVELS)}.")
        if wait_duration:
            if time.monotonic() < self._alerted.get(title, 0):
                return
            wait = wait_duration.total_seconds() if isinstance(wait_duration, timedelta) else wait_duration
            self._alerted[title] = time.monotonic() + wait
        self._writer.alert(title, text, _LEVELS[word])

    def log_artifact(
        self,
        artifact_or_path: Artifact | str | os.PathLike[str],
        name: str | None = None,
        type: str | None = None,
        aliases: str | Sequence[str] | None = None,
        tags: Sequence[str] | None = None,
    ) -> Artifact:
        """Make a version of an artifact, a file or a folder, unless nothing has changed."""
        ignore_arguments("log_artifact", {"tags": tags})
        artifact, writer = artifact_or_path, self._writer
        if isinstance(writer, Share):
            writer = writer.for_artifact(getattr(artifact, "_name", None) or name or str(artifact)) or self._run
        if isinstance(artifact, Artifact):
            artifact._log(writer, _listed(aliases or []))
        else:
            artifact = _artifact.log_path(writer, artifact, name, type, _listed(aliases or []))
        if self._run.rank or not (self.offline or self.url):
            self._unspooled[artifact._name] = artifact  # Its own files are all that `use_artifact` could give.
        else:
            artifact._release()
        return artifact

    def log_model(self, path: str | os.PathLike[str], name: str | None = None, aliases: Any = None) -> None:
        """Log a file or a folder as an artifact of type `model`."""
        self.log_artifact(path, name, "model", aliases)

    def use_artifact(
        self, artifact_or_name: Artifact | str, type: str | None = None, aliases: Any = None, use_as: Any = None
    ) -> Artifact:
        """Return `NAME:VERSION`, `NAME:ALIAS` or the same after `PROJECT/`, and record that the run has used it."""
        ignore_arguments("use_artifact", {"use_as": use_as})
        if isinstance(artifact_or_name, Artifact):
            artifact_or_name = self.log_artifact(artifact_or_name, aliases=aliases).qualified_name
        without_entity = "/".join(artifact_or_name.split("/")[-2:])
        return Artifact._of(self._run.use_artifact(without_entity, type=type))

    def use_model(self, name: str) -> str:
        """Download an artifact, and return the path of its only file, or else of its folder."""
        artifact = self.use_artifact(name)
        return artifact.file() if artifact.file_count == 1 else artifact.download()

    def link_model(
        self, path: str | os.PathLike[str], registered_model_name: str, name: str | None = None, aliases: Any = None
    ) -> Artifact:
        """Log a model under its registered name, since Epochal has no registry apart from its artifacts."""
        return self.log_artifact(path, registered_model_name.rpartition("/")[2].replace(" ", "-"), "model", aliases)

    def link_artifact(self, artifact: Artifact, target_path: str, aliases: Any = None) -> Artifact:
        """Log the artifact if it is a draft, and give it the aliases. It stays in its project."""
        ignore("link_artifact", "The artifact stays under its own name, and gets the aliases.")
        return self.log_artifact(artifact, aliases=aliases)

    log_code = staticmethod(ignored_call("log_code", "Every run records its commit and diff, and a job its code."))
    mark_preempting = staticmethod(ignored_call("mark_preempting", "A preempted job is queued again without it."))
    pin_config_keys = staticmethod(ignored_call("pin_config_keys"))
    display = staticmethod(ignored_call("Run.display"))

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """Commit the open row, store the saved files and end the run. An `exit_code` other than 0 fails it."""
        if exit_code is None:
            self._run.finish()
            return
        error = SystemExit(int(exit_code)) if exit_code else None
        if error:
            error.__context__ = sys.exc_info()[1]
        self.__exit__(None, error, None)

    def __enter__(self) -> Self:
        self._run.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._run.__exit__(kind, error, trace)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _copy_of(run: SdkRun, options: Options) -> Run:
    if known := next((one for one in _in_this_process.values() if one._run is run), None):
        return known
    copy = Run(run, run, options, Config(run, {}, may_change=True), Past(run, None, may_exist=False))
    copy._disown()
    return copy


def _after_fork() -> None:
    for run in _in_this_process.values():
        run._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
