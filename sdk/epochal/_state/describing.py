"""What one rank has to save, told without copying a tensor."""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from epochal import _cuda
from epochal._errors import CheckpointError
from epochal._state import boxes, layout, parameters, per_rank, randomness, settings, shards
from epochal._state.splitting import Splitter
from epochal.protocol import limits

SHARED_BYTES = limits.MIB
"""A smaller tensor that DDP replicates is not worth sharing out."""
_PROBES = 4


@dataclass(frozen=True)
class Description:
    structure: dict[str, Any]
    """What a plan is made from, as JSON. Its `common` is the same text on ranks that differ only in their shards."""
    key: str
    """A digest of the structure."""
    values: dict[str, Any]
    """What rank 0 needs of this rank at each save, as JSON."""
    tensors: dict[tuple[str, str], Any]
    """This rank's own memory of each tensor, by its part and name."""
    index: dict[str, Any] | None
    """On rank 0, its share of `epochal.json`."""


def describe(state: Any, rank: int = 0) -> Description:
    """Of a further rank's state, only layers, their optimizers, shards and what is `per_rank` count."""
    if _cuda.is_capturing():
        raise CheckpointError("Cannot save while a CUDA graph is captured. Save before the capture, or after it.")
    state = state if isinstance(state, Mapping) else {}
    known = parameters.Parameters(state)
    own = Splitter(f"{per_rank.PREFIX}{rank}", known)
    splitters, trees = {}, {}
    for name, value in state.items():
        if rank and not isinstance(name, str):
            continue
        splitter = Splitter(name, known, own)
        try:
            if not isinstance(name, str) or not name or name.startswith("epochal."):
                raise ValueError("a part's name is a string that does not start with 'epochal.'")
            layout.file_name(name)
            trees[name] = splitter.seek(value) if rank else splitter.split(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise CheckpointError(f"Cannot save the part {name!r}: {str(error).rstrip('.')}.") from error
        if not rank or trees[name] is not None:
            splitters[name] = splitter
    trees = {name: trees[name] for name in splitters}

    table = _Table(known)
    parts = {name: table.add(name, splitter) for name, splitter in splitters.items()}
    common = pack({"parts": parts, "kinds": [kind[:4] for kind in table.kinds]})
    structure = {
        "common": common,
        "shards": [kind[4] for kind in table.kinds],
        "own": [[name, *_type_of(tensor)] for name, tensor in own.tensors.items()],
        "own_weights": own.has_weights,
        "torch": shards.torch_ranks(),
    }
    values = {
        "random": randomness.pack(),
        "trees": pack(trees) if rank else None,
        "own": own.places,
        "replicas": {group: hash(tuple(shards.checksums(tensors))) for group, tensors in table.replicas.items()},
        "layers": table.probes(),
    }
    tensors = table.tensors | {(own.part, name): tensor for name, tensor in own.tensors.items()}
    index = None if rank else {"built": settings.at_save(state), "trees": trees, "aliases": known.aliases()}
    return Description(structure, hashlib.sha256(json.dumps(structure).encode()).hexdigest(), values, tensors, index)


class _Table:
    """Tensors that are alike are of one kind. A model has few kinds, which keeps planning for many ranks quick."""

    def __init__(self, known: parameters.Parameters) -> None:
        self.kinds: dict[tuple[Any, ...], int] = {}
        self.tensors: dict[tuple[str, str], Any] = {}
        self.replicas: dict[str, list[Any]] = {}
        self._known, self._world = known, shards.torch_ranks()[1]
        self._unrelated: list[tuple[str, str, shards.Shard | None]] = []

    def add(self, part: str, splitter: Splitter) -> dict[str, Any]:
        listed = {}
        for name, tensor in splitter.tensors.items():
            shard = splitter.shards.get(name)
            if not shard and tensor.nbytes >= SHARED_BYTES and (group := self._known.replica_group(tensor)):
                shard = shards.Shard(group, boxes.whole(tensor.shape))
                self.replicas.setdefault(group, []).append(tensor)
            elif shard and shards.local(tensor).numel() and (replica := shards.replica_name(tensor)):
                self.replicas.setdefault(f"{shard.group}{replica}", []).append(shards.local(tensor))
            is_parameter = self._known.is_parameter(tensor)
            if tensor.ndim > 1 and self._may_differ(tensor, is_parameter, splitter.has_weights):
                self._unrelated.append((part, name, shard))
            kind = (*_type_of(tensor), is_parameter, shard)
            listed[name] = self.kinds.setdefault(kind, len(self.kinds))
            self.tensors[part, name] = shards.local(tensor)
        marks = {"weights": splitter.has_weights, "optimizers": splitter.optimizers, "per_rank": splitter.per_rank}
        return {"tensors": listed, **marks}

    def _may_differ(self, tensor: Any, is_parameter: bool, is_weight: bool) -> bool:
        """Whether another rank may have weights of this name, with nothing to keep them equal."""
        if shards.is_dtensor(tensor):
            return is_weight and bool(tensor.device_mesh.size() < self._world)
        return is_parameter and self._world > 1 and not self._known.replica_group(tensor)

    def probes(self) -> list[list[Any]]:
        """A checksum and a sample of each of a few weights that may differ."""
        held = [(part, name, shard) for part, name, shard in self._unrelated if self.tensors[part, name].numel()]
        chosen = held[:: len(held) // _PROBES + 1]
        sums = shards.checksums([self.tensors[part, name] for part, name, _ in chosen])
        return [
            [part, name, shard and str(shard.box), one, shards.sample(self.tensors[part, name])]
            for (part, name, shard), one in zip(chosen, sums, strict=True)
        ]


def _type_of(tensor: Any) -> tuple[str | None, int, tuple[int, ...]]:
    return layout.dtype_code(tensor), tensor.dtype.itemsize, tuple(tensor.shape)


def pack(content: Any) -> str:
    """As short text, which rank 0 compares and passes on without reading it."""
    return base64.b64encode(zlib.compress(json.dumps(content, separators=(",", ":")).encode(), 1)).decode()


def unpack(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))
