"""Loads a checkpoint made by `save` into a script's parts, in two phases so that ranks can agree between them."""

import json
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

from epochal import _overriding
from epochal._config import fields_of, plain
from epochal._errors import CheckpointError, EpochalError, MissingPartError, UsageError
from epochal._notices import warn
from epochal._state import matching, modules, optimizers, per_rank, randomness, reading, shards, tree
from epochal._state.layout import INDEX
from epochal._state.reading import FolderSource, Range, Source
from epochal._state.settings import OptimizerSettings
from epochal._state.undoing import Backup
from epochal.protocol.base import suggest

__all__ = ["FolderSource", "Prepared", "Range", "Source", "check_left_out", "check_state", "load"]

_VERSIONS = (1, 2)


def check_state(state: object) -> None:
    if not isinstance(state, Mapping):
        raise UsageError(f'state must be a dict of parts, such as {{"model": model}}, not {type(state).__name__}.')


def check_left_out(of_ranks: Sequence[Collection[str]]) -> None:
    """A rank may hold only some of the saved layers, but each must be on some rank."""
    if nowhere := sorted(set(of_ranks[0]).intersection(*of_ranks[1:])):
        more = f" and {len(nowhere) - 1} more" if len(nowhere) > 1 else ""
        raise CheckpointError(f"Cannot load: the checkpoint has {nowhere[0]}{more}, which the state lacks.")


class Prepared:
    """A load that fits, and has changed nothing yet. With `config`, it resumes: random generators load too."""

    def __init__(
        self,
        state: MutableMapping[str, Any],
        source: Source,
        *,
        only: Collection[str] | None = None,
        config: Mapping[str, Any] | None = None,
        rank: int | None = None,
        world_size: int = 1,
    ) -> None:
        check_state(state)
        self._state, self._source, self._config, self._world_size = state, source, config, world_size
        self._rank = shards.torch_ranks()[0] if rank is None else rank
        self._index = index = json.loads(reading.read_bytes(source, INDEX, 0, sum(source.blob_sizes(INDEX))))
        if index.get("version") not in _VERSIONS:
            raise CheckpointError(
                f"The checkpoint has format {index.get('version')}, from a newer Epochal. Upgrade it."
            )
        parts = index["parts"]
        saved_names = [name for name in parts if not name.startswith("epochal.")]
        names = [name for name in state if only is None or name in only]
        for name in (*names, *(only or ())):
            if name not in saved_names:
                raise MissingPartError(f"The checkpoint has no part {name!r}. {suggest(str(name), saved_names)}")
        self._resumes = config is not None and only is None
        targets = {name: state[name] for name in names}
        if self._resumes and (generators := f"{randomness.PREFIX}{self._rank}") in parts:
            targets[generators] = None
            if not modules.loaded_torch():  # Reading its generators would import it.
                pairs = parts[generators]["tree"]["dict"]
                pairs[:] = [pair for pair in pairs if pair[0] not in ("torch", "cuda")]

        header = cache(partial(reading.read_header, source))
        own = parts.get(f"{per_rank.PREFIX}{self._rank}")
        context = matching.context_of(state, index, own, lambda file, name: header(file)[name])
        self._parts: list[tuple[matching.Matcher, Any]] = []
        for name, target in targets.items():
            matcher = matching.Matcher(name, parts[name], context)
            with _naming(name):
                self._parts.append((matcher, matcher.match(parts[name]["tree"], target)))
        self.left_out = [name for matcher, _ in self._parts for name in matcher.left_out]
        # A rank that loads by itself cannot ask the others, so it goes by whether the layers were spread before.
        is_stage = rank is None and shards.torch_ranks()[1] > 1 and any("joined" in parts[name] for name in names)
        if world_size == 1 and not is_stage:
            check_left_out([self.left_out])

    def needs(self) -> list[tuple[str, int, int]]:
        """The file, offset and size of each range that `apply` reads from."""
        return sorted(read.span for matcher, _ in self._parts for read in matcher.reads.values())

    def apply(self) -> None:
        index, config, state = self._index, self._config, self._state
        parts = {one.name: state[one.name] for one, _ in self._parts if one.name in state}
        settings = OptimizerSettings(parts)
        regrouped = tuple(f"{place}." for matcher, _ in self._parts for place in matcher.regrouped)
        # How an optimizer was built is known of rank 0's only.
        unlike = (*regrouped, *(f"{place}." for matcher, _ in self._parts for place in matcher.own))
        built = {name: one for name, one in (index.get("built") or {}).items() if not f"{name}.".startswith(unlike)}
        unsaved = [place for matcher, _ in self._parts for place in matcher.kept]
        generators = None
        # Loading for an evaluation takes the checkpoint as it is.
        with (
            nullcontext() if config is None else settings.loading(built, index["config"], config, quiet=self._rank > 0),
            optimizers.fitting_schedulers(
                [one for one in optimizers.find(parts) if f"{one.name}.".startswith(regrouped)]
            ),
        ):
            self._load_doubtful_parts()
            while self._parts:
                matcher, shape = self._parts.pop(0)  # So that its copies are freed once it is loaded.
                if matcher.name in state:
                    self._load_part(matcher, shape)
                else:
                    generators = self._read(matcher, shape)
        if generators:
            randomness.put(generators)
        saved_size = sum(name.startswith(randomness.PREFIX) for name in index["parts"])
        if self._resumes and self._rank == 0 and saved_size != self._world_size:
            has_own = any(name.startswith(per_rank.PREFIX) for name in index["parts"])
            own = "random state and per_rank parts" if has_own else "random state"
            warn(
                f"The world size was {saved_size} at the checkpoint, and is {self._world_size} now. Training goes on,"
                f" but not as it would have: a rank that is new keeps its own {own}."
            )
        elif unsaved and self._rank < saved_size:
            warn(f"Rank {self._rank} did not save {unsaved[0]}, and keeps its own.")

    def _load_doubtful_parts(self) -> None:
        """What may yet be refused goes first, while the rest is unchanged."""
        doubtful = [pair for pair in self._parts if pair[0].is_doubtful]
        self._parts = [pair for pair in self._parts if not pair[0].is_doubtful]
        backup = Backup(
            [module for matcher, _ in doubtful for module in matcher.layers],
            [one for matcher, _ in doubtful for one in matcher.overwritten],
        )
        try:
            for matcher, shape in doubtful:
                self._load_part(matcher, shape)
        except Exception:
            backup.put_back()
            raise

    def _read(self, matcher: matching.Matcher, shape: Any) -> Any:
        reading.read_all(self._source, list(matcher.reads.values()))
        for value in matcher.values:
            if shards.is_dtensor(value):
                shards.spread(value)
        return tree.build(shape, matcher.values.__getitem__)

    def _load_part(self, matcher: matching.Matcher, shape: Any) -> None:
        name, state, config = matcher.name, self._state, self._config
        own = _changed_settings(state[name], self._index["config"], config) if config else {}
        with _naming(name):
            if (filled := tree.fill(state[name], self._read(matcher, shape), name)) is not state[name]:
                state[name] = filled
        _overriding.apply(state[name], _overriding.Overrides(own))


def load(state: MutableMapping[str, Any], source: Source, **options: Any) -> None:
    Prepared(state, source, **options).apply()


@contextmanager
def _naming(part: str) -> Iterator[None]:
    """The source's errors pass as they are: damage and an outage are not a part that does not fit."""
    try:
        yield
    except (EpochalError, ConnectionError):
        raise
    except Exception as error:
        raise CheckpointError(f"Cannot load the part {part!r}: {str(error).rstrip('.')}.") from error


def _changed_settings(part: object, then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """A state may hold the config itself, as `args`. What has changed in it since the checkpoint stays changed."""
    changed = {}
    fields = fields_of(part) or {}
    for key, value in now.items():
        if key in fields and key in then and then[key] != value:
            if isinstance(value, dict) and isinstance(then[key], dict):
                changed[key] = _changed_settings(fields[key], then[key], value)
            elif not modules.is_tensor(fields[key]) and plain(fields[key]) == value:
                changed[key] = value
    return changed
