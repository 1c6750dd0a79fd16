"""Samples a model's weights and gradients as it trains.

Gradients are read when a backward pass ends, after DDP or FSDP has reduced them and before anything clips them. The
sample counts only once the model is updated, so the last pass of an accumulation wins, and one that a `GradScaler`
skips is dropped. There are two hooks, on one parameter and on all optimizers. Neither is part of the model's state.
"""

import importlib
import itertools
import numbers
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from time import time
from typing import Any

from epochal import _cuda
from epochal._errors import EpochalError, UsageError
from epochal._histograms import binning, nonfinite, scaling
from epochal._histograms.steps import Sample, Steps
from epochal._notices import Notices
from epochal._state import modules, shards
from epochal._tracking.output import SpoolOutput
from epochal._tracking.points import read_step
from epochal._transport import route
from epochal.protocol.bins import Bins
from epochal.protocol.histograms import GRADIENTS, WEIGHTS

_Step = Callable[[], int] | None
_ASKING_SECONDS = 2
_MOST_SKIPPED = 20
"""A `GradScaler` halves its scale at each skip, so by now the scale is not the cause."""


@dataclass
class _Pass:
    """What is known of the last backward pass."""

    gradient: "weakref.ref[Any]"
    version: int
    time: float
    step: int | None
    found: dict[str, Bins] = field(default_factory=dict)
    check: nonfinite.Check | None = None
    update: int = 0


class Watch:
    """What `Run.watch` returns."""

    def __init__(self, model: Any, every: int, prefix: str, weights: bool, gradients: bool, step: _Step) -> None:
        self._model, self._every, self._prefix, self._step = model, every, prefix, step
        self._kinds = [kind for kind, is_wanted in ((GRADIENTS, gradients), (WEIGHTS, weights)) if is_wanted]
        self._steps, self._checks = Steps(), nonfinite.Checks()
        self._notices = Notices()
        self._parameters: dict[str, Any] = {}
        self._sentinel: Any = None
        self._hooks: dict[str, Any] = {}
        self._pass: _Pass | None = None
        self._holders: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        self._stepped: set[int] = set()
        self._due = 1
        self._is_scaled: bool | None = None
        """Whether a `GradScaler` steps the optimizer. None until its first step."""
        self._has_sampled = False
        self._skipped = 0
        self._first_skipped: _Pass | None = None
        self._is_alert = gradients
        """False while the gradients stay NaN, so that only the first such update is sampled out of turn."""

    def remove(self) -> None:
        """Stop watching, and let go of the model. The end of the run does this too."""
        self._guarded(self._leave)
        self._settle()
        self._unhook()

    def _leave(self) -> None:
        """A script may end at the sight of a NaN, before any update."""
        self._catch_up()
        if (last := self._pass) and not self._is_scaled:
            self._steps.add_update(last.time, last.step)
            self._report(self._steps.updates, last)
            self._pass = None

    def _start(self, output: SpoolOutput, step: int) -> None:
        self._output, self._torch = output, modules.loaded_torch()
        self._restart(step)
        self._find_parameters()
        optimizers = importlib.import_module("torch.optim.optimizer")
        self._hooks["step"] = optimizers.register_optimizer_step_post_hook(self._on_step)
        output.histograms.placers.append(self._steps.place)

    def _unhook(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()
        self._model = self._sentinel = self._pass = None
        self._parameters = {}
        self._checks.clear()

    def _settle(self) -> None:
        """What was sampled before a checkpoint must be in the log before it."""
        self._guarded(self._catch_up)
        self._steps.release()

    def _catch_up(self) -> None:
        if self._pass and self._model is not None and self._pass.version != self._sentinel._version:
            self._update(None, self._pass.time)
        self._take_checks(wait=True)

    def _restart(self, step: int) -> None:
        self._steps.restart(step, {} if self._step else _next_steps(self._output))
        self._due, self._pass = self._steps.updates + 1, None

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            if self._hooks:
                work(*arguments)
        except Exception as error:
            self._notices.warn(f"Stopped watching the model, and training goes on: {error!r}")
            self._model = None  # torch is walking through its hooks, so they stay until the run ends.

    def _find_parameters(self) -> None:
        """Sharding, lazy layers and unfreezing change them. A tied one has its first name."""
        named = {name: one for name, one in self._model.named_parameters() if modules.has_shape(one)}
        plain = modules.plain_names(self._model, named)
        self._parameters = {self._prefix + plain[name]: one for name, one in named.items() if not one.is_complex()}
        trained = [one for one in self._parameters.values() if one.requires_grad and shards.local(one).numel()]
        used = [one for one in trained if one.grad is not None] or trained
        sentinel = next(
            (one for one in used[:8] if one.numel() <= nonfinite.SENTINEL_VALUES), used[0] if used else None
        )
        if sentinel is not self._sentinel and sentinel is not None:
            if earlier := self._hooks.pop("backward", None):
                earlier.remove()
            hook = self._torch.compiler.disable(lambda parameter: self._guarded(self._after_gradient, parameter))
            self._sentinel, self._hooks["backward"] = sentinel, sentinel.register_post_accumulate_grad_hook(hook)

    def _after_gradient(self, parameter: Any) -> None:
        if self._model is None or (gradient := parameter.grad) is None or _cuda.is_capturing():
            return
        if last := self._pass:
            if last.version != parameter._version:  # The script updates it without an optimizer that has hooks.
                self._update(None, last.time)
            elif last.gradient() is not gradient:
                self._skip(None)
        self._pass = this = _Pass(weakref.ref(gradient), parameter._version, time(), self._ask_step())
        self._steps.undecided = this.time
        is_due = self._steps.updates + 1 >= self._due
        if is_due or (self._is_alert and binning.is_on_host(gradient) and not nonfinite.looks_finite(gradient)):
            self._after_backward(lambda: this.found.update(self._measure()))
        elif self._is_alert and not binning.is_on_host(gradient):
            self._after_backward(lambda: setattr(this, "check", nonfinite.check(self._parameters)))

    def _ask_step(self) -> int | None:
        return read_step(self._step()) if self._step else None

    def _after_backward(self, work: Callable[[], None]) -> None:
        """Queued by a callback, it comes after those with which DDP and FSDP finish."""
        queue = self._torch.autograd.Variable._execution_engine.queue_callback
        last = self._torch.compiler.disable(lambda: self._guarded(work))
        with suppress(RuntimeError):  # No backward pass is under way, so the update takes the sample.
            queue(lambda: queue(last))

    def _on_step(self, optimizer: Any, *_: object) -> None:
        if not self._torch.compiler.is_compiling() and self._model is not None:
            self._guarded(self._after_step, optimizer)

    def _after_step(self, optimizer: Any) -> None:
        if (holds := self._holders.get(optimizer)) is None:
            self._find_parameters()
            own = set(map(id, self._parameters.values()))
            holds = any(id(one) in own for group in optimizer.param_groups for one in group["params"])
            self._holders[optimizer] = holds
        if not holds or _cuda.is_capturing():
            return
        if self._pass or not self._stepped or id(optimizer) in self._stepped:  # Or it is the update's second optimizer.
            self._stepped.clear()
            overflow = getattr(optimizer, "found_inf", None)  # A fused optimizer skips by itself.
            if overflow is not None and self._pass:
                self._pass.check = None
            if overflow is not None and self._pass and self._pass.found and overflow.item():
                self._skip(optimizer)
            else:
                self._skipped, self._first_skipped = 0, None
                self._update(optimizer, None)
        self._stepped.add(id(optimizer))

    def _skip(self, optimizer: Any) -> None:
        """The gradients were thrown away. A `GradScaler` does that now and then, so only a lasting cause is news."""
        last = self._pass
        assert last is not None
        self._skipped += 1
        if self._skipped >= _MOST_SKIPPED:
            if self._skipped == _MOST_SKIPPED and (first := self._first_skipped):
                self._report(first.update, first)
            self._update(optimizer, last.time)
            return
        self._steps.add_update(last.time, last.step)
        self._pass, self._due, last.update = None, self._due + 1, self._steps.updates
        if self._is_scaled is False:
            self._report(last.update, last)
        else:
            self._first_skipped = self._first_skipped or last

    def _report(self, update: int, unused: _Pass) -> None:
        self._keep(update, _nonfinite_only(unused.found), unused.check)

    def _update(self, optimizer: Any, at: float | None) -> None:
        last, self._pass = self._pass, None
        update = self._steps.updates + 1
        found = last.found if last else {}
        if found or update >= self._due:
            if optimizer is not None:
                scale = scaling.loss_scale()
                self._is_scaled = scale is not None
                found |= {
                    n: scaling.divided(bins, scale) for n, bins in found.items() if scale and n.startswith(GRADIENTS)
                }
                self._find_parameters()
                found = found or self._measure()
            self._has_sampled = True
            if update >= self._due:
                self._due += self._every * ((update - self._due) // self._every + 1)
        self._steps.add_update(at, last.step if last else self._ask_step())
        self._keep(update, found, last.check if last else None)

    def _keep(self, update: int, found: dict[str, Bins], check: nonfinite.Check | None) -> None:
        if check:
            self._checks.add(update, check)
        self._take_checks(wait=bool(found))
        if found:
            self._steps.hold(Sample(update, round(time() * 1e6), found))
            self._is_alert = GRADIENTS in self._kinds and not _nonfinite_only(found)

    def _take_checks(self, wait: bool) -> None:
        for update, marks in self._checks.failed(wait):
            named = self._admitted({GRADIENTS + name: mark for name, mark in marks.items()})
            self._steps.hold(Sample(update, round(time() * 1e6), named))
            self._is_alert = False
            self._checks.clear()

    def _measure(self) -> dict[str, Bins]:
        """A frozen parameter does not change, so it is sampled once."""
        tensors = {}
        for name, one in self._parameters.items():
            if GRADIENTS in self._kinds and one.grad is not None:
                tensors[GRADIENTS + name] = one.grad
            if WEIGHTS in self._kinds and not one.is_meta and (one.requires_grad or not self._has_sampled):
                tensors[WEIGHTS + name] = one
        tensors = self._admitted(tensors)
        return dict(zip(tensors, binning.bin_all(list(tensors.values())), strict=True))

    def _admitted(self, named: Mapping[str, Any]) -> dict[str, Any]:
        kept = {}
        for name, value in named.items():
            try:
                self._output.histograms.admit(name)
                kept[name] = value
            except ValueError as error:
                self._notices.warn(f"Not watching {name[:100]!r}: {error}.", "watch")
        return kept


def start(
    watches: list[Watch], model: Any, every: int, name: str | None, weights: bool, gradients: bool, step: _Step
) -> Watch:
    """A new watch, in place of any that has the same model or name."""
    if not modules.is_module(model):
        raise UsageError(f"watch takes a torch.nn.Module, not a {type(model).__name__}.")
    if isinstance(every, bool) or not isinstance(every, numbers.Integral) or every < 1:
        raise UsageError(f"every is a whole number of updates, at least 1, not {every!r}.")
    for earlier in watches:
        if earlier._model is model or (name and earlier._prefix == f"{name}/"):
            earlier.remove()
    taken = {earlier._prefix for earlier in watches if earlier._model is not None}
    free = (prefix for n in itertools.count(1) if (prefix := f"model{n}/" if n > 1 else "") not in taken)
    return Watch(model, int(every), f"{name}/" if name else next(free), bool(weights), bool(gradients), step)


def _next_steps(output: SpoolOutput) -> dict[str, int]:
    """Only the server knows where the series of a resumed or forked run count on from."""
    output.drain()
    if output.sender and not output.spool.is_uploading and output.sender.wait(_ASKING_SECONDS, fresh=False):
        address, call = route("runs", output.spool.meta.run), output.sender.client.transport.call
        with suppress(EpochalError):
            call("POST", f"{address}/scalars/flush", patience=0, timeout=_ASKING_SECONDS)
            summary = call("GET", address, patience=0, timeout=_ASKING_SECONDS)["summary"]
            return {name: series["last_step"] + 1 for name, series in summary.items()}
    return {}


def _nonfinite_only(found: Mapping[str, Bins]) -> dict[str, Bins]:
    """Of gradients that no update used, the scale is unknown, so only what is not finite is told."""
    return {
        name: Bins(is_shard=bins.is_shard, nan=bins.nan, posinf=bins.posinf, neginf=bins.neginf)
        for name, bins in found.items()
        if name.startswith(GRADIENTS) and not bins.is_finite
    }
