"""A callback for Stable-Baselines3."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, NoReturn

from typing_extensions import Unpack

import epochal
from epochal.integrations import _common, _stages
from epochal.integrations._timing import SaveEvery, Timing

with _common.needing("stable_baselines3", "stable-baselines3"):
    from stable_baselines3.common.callbacks import BaseCallback, CallbackList
    from stable_baselines3.common.vec_env import SubprocVecEnv

    from epochal.integrations._sb3 import calls, replay, settings, state
    from epochal.integrations._sb3.output import Output

__all__ = ["EpochalCallback"]

_SIGNAL_SECONDS = 2
_past_restoring: set[str] = set()
"""The runs whose last stage was trained by this process, so that the next can have no checkpoint."""


class EpochalCallback(BaseCallback):
    """Records metrics and config, saves checkpoints, stops when told to, and resumes.

    Pass it in `model.learn(callback=...)`. It saves after each evaluation, by time, at a stop and at the end.

    Args:
        save_every: Make an interim save after this long without another, as in `epochal.init`. `"auto"` is the run's
            own, or else 10 minutes, or longer if saving would take over 2% of the time. None is never.
        save_freq: Also save every so many timesteps.
        save_replay_buffer: Whether checkpoints hold the replay buffer. By default they do if it takes at most 1 GiB.
        **options: The arguments of `epochal.init`, where `resume` defaults to `"allow"`, or `run`, an open run to use.
    """

    def __init__(
        self,
        *,
        save_every: SaveEvery = "auto",
        save_freq: int | None = None,
        save_replay_buffer: bool | None = None,
        **options: Unpack[_common.Options],
    ) -> None:
        super().__init__()
        if save_freq is not None and not save_freq >= 1:
            raise epochal.UsageError(f"save_freq is a number of timesteps from 1 up, not {save_freq!r}.")
        self._options = _common.checked(options, "EpochalCallback")
        self._timing, self._save_freq, self._saves_replay = Timing(save_every), save_freq, save_replay_buffer
        self._run: epochal.Run | None = None
        self._configured: Any = None
        self._undo = ExitStack()

    @property
    def run(self) -> "epochal.Run | None":
        """None until `learn` has been called."""
        return self._run

    def _init_callback(self) -> None:
        """The model is restored here, before any callback's `on_training_start` looks at it."""
        self._undo.close()
        model = self.model
        _common.require_one_training(False, "Stable-Baselines3 trains on one node.")
        run = self._run = self._open = self._run or _common.open_run(self._options)
        if model is not self._configured:
            changeable = settings.changeable(model).__contains__
            settings.replace(model, _common.configure(run, self._options.get("config"), settings.of(model), changeable))
            self._configured = model
        self._calls, self._stage = calls.begin(run, model)
        self._offset = max(0, self._stage.offset - model.num_timesteps)
        self._scores: dict[str, Any] = {}
        self._scored_at: int | None = None
        self._over_at: int | None = None
        self._refilling: tuple[int, int] | None = None
        self._pools: list[Any] = []
        self._restored: calls.Restored | None = None
        with self._calls.scratch as scratch:
            if run.id not in _past_restoring and not self._calls.ends:
                self._calls.restored = None
                self._fetch(run, Path(scratch.enter_context(tempfile.TemporaryDirectory(prefix="epochal-"))))
            if restored := self._calls.restored:
                self._restore(run, restored)
            self._calls.scratch = scratch.pop_all()
        if 0 < model.num_timesteps < self._calls.refills_until:
            self._start_refilling()
        else:
            self._calls.refills_until = 0
        _past_restoring.discard(run.id)
        self._started_at = self._saved_at = self._seen_at = model.num_timesteps
        self._saved_updates = model._n_updates
        self._output = Output(run, self._place)
        formats = model.logger.output_formats
        # First, since TensorBoard's closes the figures.
        formats[:] = [self._output, *(one for one in formats if not isinstance(one, Output))]

    def _fetch(self, run: "epochal.Run", folder: Path) -> None:
        if (restored := run.restore_files(folder, stage=self._stage.number)) is None:
            return
        if not (folder / state.FACTS).exists():
            if restored.export:
                return
            raise epochal.CheckpointError(
                f"Checkpoint {restored.id} of run {run.id} was not made by this callback. Use another id."
            )
        self._calls.restored = calls.Restored(restored, folder, state.read_facts(folder))

    def _restore(self, run: "epochal.Run", restored: calls.Restored) -> None:
        model, (checkpoint, folder, facts), done = self.model, restored, len(self._calls.ends)
        is_earlier = done < len(facts["ends"])
        if is_earlier:
            self._over_at = facts["ends"][done]
            if done:
                return
        state.read(folder, facts, model)
        if not is_earlier:
            self._restored, self._calls.restored, self._offset = restored, None, facts["offset"]
            if checkpoint.ends_stage or (checkpoint.run == run.id and facts["ended_of"] == model._total_timesteps):
                self._over_at = model.num_timesteps
        if (buffer := getattr(model, "replay_buffer", None)) is None:
            return
        if replay.fits(buffer, facts["replay"]):
            replay.read(buffer, folder / "replay", facts["replay"])
        elif not buffer.size():
            self._calls.refills_until = model.num_timesteps + model.learning_starts
            _common.warn_once(
                f"The checkpoint has no replay buffer that fits, so the restored policy collects"
                f" {model.learning_starts:,} timesteps before updates go on. save_replay_buffer=True would keep it."
            )

    def _start_refilling(self) -> None:
        self._refilling, self.model.gradient_steps = (self._calls.refills_until, self.model.gradient_steps), 0
        self._undo.callback(self._end_refilling)

    def _end_refilling(self) -> None:
        if self._refilling:
            self.model.gradient_steps, self._refilling = self._refilling[1], None

    def _on_training_start(self) -> None:
        self._root = self.locals.get("callback", self)
        _go_last(self._root, self)
        if self._restored:
            state.read_callbacks(self._restored.folder, self._restored.facts, self._root)
        if not self._calls.restored:
            self._calls.scratch.close()
        if self._over_at is not None:  # It may have stopped early, and `learn` looks at nothing else.
            self.model.num_timesteps = max(self._over_at, self.model._total_timesteps)
        _ = self._open.should_stop  # From here on, the signals ask for a stop.
        self._timing.start(self._open)
        for env in (self.model.env, *(getattr(one, "eval_env", None) for one in state.callbacks_under(self._root))):
            if isinstance(pool := getattr(env, "unwrapped", None), SubprocVecEnv):
                self._guard(pool)

    def _guard(self, pool: Any) -> None:
        """Ctrl-C and a stop also reach the environments' processes, which may die before the next step is heard of."""

        def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any) -> Any:
                try:
                    return method(*args)
                except (EOFError, ConnectionError):
                    deadline = time.monotonic() + _SIGNAL_SECONDS
                    while not self._open.should_stop:
                        if time.monotonic() > deadline:
                            raise
                        time.sleep(0.05)
                self._save()
                return self._stop()

            return call

        self._pools.append(pool)
        for name in ("step_async", "step_wait", "reset"):
            if name not in vars(pool):
                setattr(pool, name, guarded(getattr(pool, name)))
                self._undo.callback(delattr, pool, name)

    def _place(self, timestep: int, numbers: dict[str, Any]) -> int:
        timestep = timestep or self.model.num_timesteps
        if scores := {name: value for name, value in numbers.items() if name.startswith("eval")}:
            self._scores, self._scored_at = self._scores | scores, timestep
        return int(self._offset + timestep)

    def _on_step(self) -> bool:
        run, now = self._open, self.model.num_timesteps
        if self._refilling and now >= self._refilling[0]:
            self._end_refilling()
        is_regular = bool(self._save_freq and now // self._save_freq > self._seen_at // self._save_freq)
        self._seen_at = now
        if now >= self.model._total_timesteps:  # One update is left, and then the last save.
            self._save_if_scored()
            return True
        is_wanted, is_stopping = run.should_save, run.should_stop
        if self._scores or is_regular or is_wanted or is_stopping:
            self._save(interim=not (self._scores or is_regular or is_stopping))
        if is_stopping:
            self._stop()
        return True

    def _save_if_scored(self) -> None:
        if self._scores:
            self._save()

    _on_rollout_start = _on_rollout_end = _save_if_scored

    def _on_training_end(self) -> None:
        model = self.model
        if self._over_at is not None:
            model.num_timesteps = self._over_at
        elif model.num_timesteps > self._started_at:
            _past_restoring.add(self._open.id)
            is_saved = (self._saved_at, self._saved_updates) == (model.num_timesteps, model._n_updates)
            if self._scores or not is_saved or model.num_timesteps < model._total_timesteps:
                self._save(interim=self._calls.is_loop and not self._scores, has_ended=True)
        self._undo.close()
        self._output.is_training = False
        self._calls.end(model.num_timesteps)
        _stages.end(self._open, self._stage, self._offset + model.num_timesteps - self._stage.offset)

    def _save(self, interim: bool = False, has_ended: bool = False) -> None:
        model, run = self.model, self._open
        scores, self._scores = self._scores if self._scored_at == model.num_timesteps else {}, {}
        # A value that was logged at a checkpoint's step scores it, so the weights of a later update go one step on.
        is_past_score = not scores and self._scored_at == model.num_timesteps and model._n_updates > self._saved_updates
        own: dict[str, Any] = {"offset": self._offset, "ended_of": model._total_timesteps if has_ended else None}
        own["ends"] = self._calls.ends
        with_replay = replay.is_saved(getattr(model, "replay_buffer", None), self._saves_replay)
        refilling = self._refilling
        self._end_refilling()
        timed = self._timing.saving(run) if interim and not has_ended else nullcontext()
        with timed, tempfile.TemporaryDirectory() as folder:
            state.write(Path(folder), model, self._root, with_replay, own)
            step = self._offset + model.num_timesteps + is_past_score
            run.save_files(folder, step, scores, export=False, stage=self._stage.number, interim=interim)
        if refilling:
            self._refilling, model.gradient_steps = refilling, 0
        self._saved_at, self._saved_updates = model.num_timesteps, model._n_updates

    def _stop(self) -> NoReturn:
        for pool in self._pools:  # `close` would wait for processes that the signal has ended.
            for process in pool.processes:
                process.terminate()
            pool.closed = True
        self._undo.close()
        run, self._run, self._configured = self._open, None, None
        self._options = {key: value for key, value in self._options.items() if key != "run"}
        self._options |= {"id": run.id, "resume": "allow"}
        _common.end_run(run, stopped := _common.Stopped(0))
        raise stopped


def _go_last(root: Any, callback: Any) -> None:
    """Then a step's evaluation comes before its save. A list is replaced, since its owner is going through it."""
    for one in state.callbacks_under(root):
        if isinstance(one, CallbackList):
            one.callbacks = sorted(one.callbacks, key=lambda child: callback in state.callbacks_under(child))
