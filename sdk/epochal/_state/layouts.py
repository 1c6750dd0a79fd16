"""What the names in a framework's checkpoint folder say: which files belong to it, and which hold the weights."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

DCP_INDEX = ".metadata"
_DCP_SHARD = r"__\d+_\d+\.distcp"
_DEEPSPEED_TAG = re.compile(r"((?:.*/)?)global_step(\d+)/.+")
_WEIGHT_SUFFIXES = (".safetensors", ".safetensors.index.json", ".onnx", ".gguf")
_MODEL_CONFIGS = ("config.json", "adapter_config.json", "generation_config.json")
"""`from_pretrained` needs them beside the weights."""

_last_saved: dict[Path, tuple[int, int]] = {}
"""For each index of DCP, when it and this host's newest shard had been written."""


def current(fresh: Mapping[str, bool], own: Mapping[str, Path]) -> list[str]:
    """The files to store, without what earlier saves have left in a folder that is used again.

    `fresh` has the files of all hosts, and whether this launch wrote each. `own` are those that rank 0 gives.
    Raises ValueError for a checkpoint of `torch.distributed.checkpoint` (DCP) that could not be loaded.
    """
    shards: dict[str, set[str]] = {}
    for name in fresh:
        folder, base = split(name)
        if re.fullmatch(_DCP_SHARD, base):
            shards.setdefault(folder, set()).add(name)
    stale = _earlier_tags(fresh, own).union(*(_stale_shards(*pair, fresh, own) for pair in shards.items()))
    return sorted(fresh.keys() - stale)


def _stale_shards(folder: str, shards: set[str], fresh: Mapping[str, bool], own: Mapping[str, Path]) -> set[str]:
    index = folder + DCP_INDEX
    is_new = fresh.get(index) or any(fresh[name] for name in shards)
    # Without collectives each rank writes an index of its own, and another rank than 0 may be the coordinator.
    if not is_new or f"{folder}__0{DCP_INDEX}" in fresh or (index in fresh and index not in own):
        return set()
    written = max((own[name].stat().st_mtime_ns for name in shards if name in own), default=0)
    if not fresh.get(index) or not _has_followed(own[index], written):
        raise ValueError(
            f"torch.distributed.checkpoint has not finished it, because {index} is missing or older than the shards."
            " After async_save, wait for its result first"
        )
    named = {folder + name.decode() for name in re.findall(_DCP_SHARD.encode(), own[index].read_bytes())}
    if missing := named - shards:
        raise ValueError(f"{index} names {min(missing)}, which no rank has. Call save_files on every rank")
    return shards - named if named else set()


def _has_followed(index: Path, written: int) -> bool:
    """Whether the index has changed since the last save, if the shards have. A copy's files come in any order."""
    indexed, before = index.stat().st_mtime_ns, _last_saved.get(index)
    if before and before[0] == indexed < written != before[1]:
        return False
    _last_saved[index] = indexed, written
    return True


def _earlier_tags(fresh: Mapping[str, bool], own: Mapping[str, Path]) -> set[str]:
    """DeepSpeed adds a folder at each save, and loads the one that the file `latest` names."""
    latest: dict[str, int] = {}
    for name, path in own.items():
        folder, base = split(name)
        if base == "latest" and path.stat().st_size < 100:
            found = re.fullmatch(rb"global_step(\d+)\s*", path.read_bytes())
            tag = f"{folder}global_step{int(found[1])}/" if found else None
            if found and any(split(other)[0] == tag and other.endswith("_model_states.pt") for other in fresh):
                latest[folder] = int(found[1])
    stale = set()
    for name in fresh if latest else ():
        if (tagged := _DEEPSPEED_TAG.fullmatch(name)) and tagged[1] in latest:
            ahead = int(tagged[2]) - latest[tagged[1]]
            if ahead < 0 or (ahead > 0 and not fresh[name]):
                stale.add(name)
    return stale


def weights(names: Collection[str]) -> set[str]:
    """The files that someone needs who wants only the model."""
    found = {name for name in names if _holds_weights(*split(name.lower()))}
    bases = {name: split(name)[1] for name in names}
    if any(base.endswith("_model_states.pt") for base in bases.values()):
        found |= {name for name, base in bases.items() if base == "latest"}
        # Under ZeRO 3 each rank's weights lie in its optimizer's file, from which this script gathers them.
        is_stage_3 = any(re.fullmatch(r"zero_pp_rank_.*_model_states\.pt", base) for base in bases.values())
        if is_stage_3 and not any(name.endswith(_WEIGHT_SUFFIXES) for name in names):
            found |= {name for name, base in bases.items() if base.endswith(("_optim_states.pt", "zero_to_fp32.py"))}
    return found


def _holds_weights(folder: str, base: str) -> bool:
    if base.endswith((".distcp", DCP_INDEX)):
        return "optim" not in folder
    is_model = base.endswith(_WEIGHT_SUFFIXES) or any(word in base for word in ("model", "weights"))
    is_lightnings = base == "meta.pt" and folder.endswith(".ckpt/")
    return base in _MODEL_CONFIGS or is_lightnings or (is_model and "optim" not in base)


def split(name: str) -> tuple[str, str]:
    """The folder with its slash, if there is one, and the rest."""
    folder, slash, base = name.rpartition("/")
    return folder + slash, base
