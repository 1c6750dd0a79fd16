"""A run's config in this process: what the script gave, what a job or a fork set, and what has been recorded."""

import copy
import gc
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from types import CodeType
from typing import Any

from epochal import _config, _masking, _overriding
from epochal._errors import checking_arguments
from epochal._job import JobFolder
from epochal._overriding import Overrides
from epochal._state import modules
from epochal._tracking import origin
from epochal.protocol import settings
from epochal.protocol.base import merge_config
from epochal.protocol.runs import ReportAttempt, Settings
from epochal.protocol.secrets import in_config, mask_config


def for_the_record(config: dict[str, Any]) -> dict[str, Any]:
    """Masks its secrets, here and in all that the process prints from now on."""
    _masking.learn(config)
    if job := JobFolder.of_this_process():
        job.note_secrets(in_config(config))
    masked: dict[str, Any] = mask_config(config)
    return masked


class Configuration:
    def __init__(self, given: object, overrides: Overrides, stored: dict[str, Any]) -> None:
        """`stored` is what the run has from earlier attempts or from its source."""
        self.overrides = overrides
        if any(in_config(stored)):
            for_the_record(stored)
        self.live = settings.as_config(merge_config(_config.to_json(stored), copy.deepcopy(overrides.values)))
        """`run.config`, which the script may change."""
        self._lock = threading.RLock()
        self._taken: dict[str, Any] = {}
        self._late: list[str] = []
        self._unseen: dict[str, Any] = {}
        """Settings that went into a copy of the script's config. They count once the script reads `run.config`."""
        self._readers: set[CodeType] = set()
        self._recorded: dict[str, Any] = {}
        self._declared: set[str] = set()
        self._changed: set[str] = set()
        self._passes_all = settings.passes_all(overrides.command)
        self._restates = bool(overrides.values)
        """The server was told the script's values before the overrides had been applied, so all is recorded again."""
        self._has_reported = not overrides.values
        self._take(given, add=True)
        if self._changed and origin.passes_copy_of_config():
            keys = {path.partition(".")[0] for path in self._changed}
            self._unseen = {key: self._taken.pop(key) for key in keys & self._taken.keys()}
        self._recorded = _config.to_json(self.live)

    def __reduce__(self) -> tuple[Any, ...]:
        return Configuration, (self.saved, Overrides(), {})

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def update(self, given: object, built: bool) -> list[str]:
        with self._lock:
            return self._take(given, add=False, built=built)

    def _take(self, given: object, add: bool, built: bool = False) -> list[str]:
        own = _config.to_json(given)
        overrides = replace(self.overrides, values=self._still_wanted(own, built))
        applied, changed = _overriding.apply(given, overrides, add)
        # Read again, since values may be computed from those that have changed.
        now = _config.to_json(given) if changed else own
        new = [key for key in own if not built or key not in self._declared]
        typed = settings.typed(own, overrides.values, overrides.spellings)
        taken = merge_config(_passed(now, self.overrides) if built or self._passes_all else {}, applied)
        wanted = merge_config(merge_config(now, typed), taken)
        merged = merge_config(_config.to_json(self.live), {key: wanted[key] for key in new})
        with checking_arguments():
            Settings(config=merged)  # The limit is on the whole.
        self.live.update({key: merged[key] for key in new})
        self._declared.update(own)
        self._changed.update(changed)
        self._taken = merge_config(self._taken, {key: taken[key] for key in new if key in taken})
        if changed and not built and _has_built_a_model():
            self._late += changed
        return changed

    def _still_wanted(self, own: dict[str, Any], built: bool) -> dict[str, Any]:
        """The script has made its own use of what the command passed. A key that it has declared is its own too."""
        if not built:
            return {} if self._passes_all else self.overrides.values

        def unpassed(values: dict[str, Any], prefix: str) -> dict[str, Any]:
            return {
                key: unpassed(value, f"{prefix}{key}.") if isinstance(value, dict) else value
                for key, value in values.items()
                if not settings.is_passed(prefix + key, self.overrides.command)
            }

        wanted = unpassed(self.overrides.values, "")
        return {k: v for k, v in wanted.items() if k in own and (k not in self._declared or k in self._changed)}

    def read(self) -> dict[str, Any]:
        """Code that reads `run.config` takes the keys that it names, or all, if the script has declared none."""
        if self.overrides.values and (code := _reader()) not in self._readers:
            with self._lock:
                self._readers.add(code)
                self._taken, self._unseen = self._taken | self._unseen, {}
                words = {*code.co_names, *(word for word in code.co_consts if isinstance(word, str))}
                for key, value in self.overrides.values.items():
                    is_named = key in words and all(
                        p.rpartition(".")[2] in words for p, _ in settings.leaves({key: value})
                    )
                    if key in self.live and (is_named or not self._declared):
                        self._taken[key] = _config.plain(self.live[key])
        return self.live

    @property
    def saved(self) -> dict[str, Any]:
        """As a checkpoint has it."""
        masked: dict[str, Any] = mask_config(_config.to_json(self.live))
        return masked

    def news(self) -> ReportAttempt | None:
        """What has changed since this was last asked."""
        with self._lock:
            with suppress(ValueError, RuntimeError):  # The script has put an array in it.
                if self.live == self._recorded and not self._taken and self._has_reported:
                    return None
            now = _config.to_json(self.live.copy())
            changed = {k: v for k, v in now.items() if k not in self._recorded or repr(v) != repr(self._recorded[k])}
            # What the script itself has written over an override is what it trains with.
            overwritten = {key: value for key, value in changed.items() if self._is_overwritten(key, value)}
            taken, late, has_reported = merge_config(self._taken, overwritten), self._late[:100], self._has_reported
            self._recorded, self._taken, self._late, self._has_reported = now, {}, [], True
            changed, self._restates = now if self._restates else changed, False
            if not changed and not taken and has_reported:
                return None
            with checking_arguments():
                report = ReportAttempt(settings=Settings(config=for_the_record(changed)))
                if self.overrides.values:
                    report.applied, report.late = Settings(config=mask_config(taken)).config, late
            return report

    def _is_overwritten(self, key: str, value: Any) -> bool:
        if key not in self.overrides.values:
            return False
        now, before = (dict(settings.leaves({key: one})) for one in (value, self._recorded.get(key)))
        return any(now.get(path) != before.get(path) for path, _ in settings.leaves({key: self.overrides.values[key]}))


def _reader() -> CodeType:
    """The code that reads `run.config`, or reads `wandb.config`, which stands for it."""
    frame = sys._getframe(3)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("epochal.integrations.wandb"):
        frame = frame.f_back
    return frame.f_code


def _passed(config: dict[str, Any], overrides: Overrides, values: Any = None, prefix: str = "") -> dict[str, Any]:
    """What `config` has for the settings that the command passed."""
    found: dict[str, Any] = {}
    for key, value in (overrides.values if values is None else values).items():
        if key in config and isinstance(value, dict) and isinstance(config[key], dict):
            found |= {key: inner} if (inner := _passed(config[key], overrides, value, f"{prefix}{key}.")) else {}
        elif key in config and not isinstance(value, dict) and settings.is_passed(prefix + key, overrides.command):
            found[key] = config[key]
    return found


def _has_built_a_model() -> bool:
    if (torch := modules.loaded_torch()) is None:
        return False
    layers = (found for found in gc.get_objects() if issubclass(type(found), torch.nn.Module))
    return any(
        p is not None and p.requires_grad for layer in layers for p in vars(layer).get("_parameters", {}).values()
    )
