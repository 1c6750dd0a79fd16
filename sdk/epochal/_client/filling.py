"""What a process does with a checkpoint's bytes. It takes two steps, so that ranks can agree in between."""

import secrets
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from epochal._client import assembling
from epochal._client.reading import BlobSource, Get
from epochal._errors import ApiError, DamagedError, EpochalError, PartlyLoadedError, RankError, UnreachableError
from epochal._state import loading
from epochal.protocol.files import FileSpec

_CLAIM = ".epochal-restoring-"


@dataclass(frozen=True)
class Order:
    files: Sequence[FileSpec]
    parts: list[str] | None = None
    """The only parts to load."""
    world_size: int = 1
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    """The same on all ranks, and new for each checkpoint that they try."""


class Readiness(TypedDict):
    blobs: list[str]
    """Those that `apply` will get."""
    left_out: list[str]
    """The saved tensors that this rank has no place for."""


class StateFilling:
    def __init__(self, state: MutableMapping[str, Any], rank: int | None, config: dict[str, Any] | None = None) -> None:
        self._state, self._config, self._rank = state, config, rank
        self._applying: set[str] = set()
        self._mixed: set[str] = set()

    def prepare(self, order: Order, get: Get) -> Readiness:
        """Changes nothing."""
        loading.check_state(self._state)
        self._names = {name for name in self._state if order.parts is None or name in order.parts}
        source = BlobSource(order.files, get)
        self._prepared = loading.Prepared(
            self._state, source, only=order.parts, config=self._config, rank=self._rank, world_size=order.world_size
        )
        return {"blobs": source.expect(self._prepared.needs()), "left_out": self._prepared.left_out}

    def apply(self) -> None:
        self._applying = self._names
        self._prepared.apply()

    def conclude(self, error: BaseException | None) -> None:
        """`error` is that of any rank."""
        if isinstance(error, DamagedError | UnreachableError | ApiError):
            self._mixed |= self._applying
        elif error is None and (mixed := self._mixed - self._applying):
            raise self._partly_loaded(f"The older checkpoint does not fill {min(mixed)!r}.")
        elif error is None:
            self._mixed.clear()
        self._applying = set()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """A script that takes an outage or damage as a reason to start afresh must not do so from half a checkpoint."""
        try:
            yield
        except EpochalError as error:
            if not self._mixed or isinstance(error, PartlyLoadedError | RankError):
                raise
            raise self._partly_loaded(str(error)) from error

    def _partly_loaded(self, why: str) -> PartlyLoadedError:
        return PartlyLoadedError(f"{why} The state is partly overwritten: load it again, or build it anew.")


class FolderFilling:
    """Of the ranks that share a folder, on one host or over a network, the first to claim it writes it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._claim: Path | None = None
        self._new: list[Path] = []

    def prepare(self, order: Order, get: Get) -> Readiness:
        self._files, self._get = order.files if self._take(order.key) else [], get
        return {"blobs": list({blob.sha256 for file in self._files for blob in file.blobs}), "left_out": []}

    def _take(self, key: str) -> bool:
        claim = self._folder / f"{_CLAIM}{key}"
        with suppress(OSError):  # Writing the files will say what is wrong, if any is lacking.
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                claim.touch(exist_ok=False)
            except FileExistsError:
                return False
            self._claim = claim
            for left_by_a_kill in set(self._folder.glob(f"{_CLAIM}*")) - {claim}:
                left_by_a_kill.unlink()
        return True

    def apply(self) -> None:
        self._release()
        self._new = [path for file in self._files if not (path := self._folder / file.path).exists()]
        assembling.write(self._files, self._get, self._folder)

    def conclude(self, error: BaseException | None) -> None:
        """A damaged checkpoint leaves none of its files to mix with those of the one before."""
        self._release()
        for path in self._new if isinstance(error, DamagedError) else ():
            path.unlink(missing_ok=True)
        self._new = []

    def _release(self) -> None:
        if self._claim:
            self._claim.unlink(missing_ok=True)
        self._claim = None


Filling = StateFilling | FolderFilling


def fill(filling: Filling, order: Order, get: Get) -> None:
    """For a process that is alone."""
    with concluding(filling):
        filling.prepare(order, get)
        filling.apply()


@contextmanager
def concluding(filling: Filling) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        filling.conclude(error)
        raise
    filling.conclude(None)
