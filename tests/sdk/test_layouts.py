"""Folders that DCP and DeepSpeed write: what belongs to them, what their weights are, and whether those are healthy."""

import math
import os
import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp

from epochal._state import health, layouts

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:Detected an existing checkpoint")


def judge(folder):
    """As if each file lay on a host of its own."""
    paths = [path for path in listing(folder) if health.may_hold_weights(path)]
    return health.merge([health.scan(folder, [path]) for path in paths], folder)


def listing(folder):
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def current(folder, old=()):
    return layouts.current({name: name not in old for name in listing(folder)}, listing(folder))


@pytest.mark.parametrize("wrap", [lambda state: state, lambda state: {"app": state}], ids=["flat", "stateful"])
def test_nan_in_dcp_shards_is_named_by_the_index(tmp_path, wrap):
    nan = torch.full((3,), math.nan)
    model = {"good": torch.ones(3), "mask": torch.full((3,), -math.inf), "bad": torch.zeros(700_000).bfloat16()}
    state = {"model": model, "optim": {"moment": nan}, "last": nan[0].clone(), "notes": "text"}
    dcp.save(wrap(state), storage_writer=dcp.FileSystemWriter(tmp_path / "a", thread_count=2))
    assert judge(tmp_path)[1] == []

    model["bad"][-1] = math.nan
    dcp.save(wrap(state), storage_writer=dcp.FileSystemWriter(tmp_path / "a", thread_count=2))
    count, (name,) = judge(tmp_path)
    assert (count, name.replace("app.", "")) == (3, "distcp:model.bad")


def test_zero_3_has_its_weights_beside_the_moments(tmp_path):
    nan, shard = torch.full((3,), math.nan), "zero_pp_rank_0_mp_rank_00"
    torch.save({"module": {"weight": torch.empty(0)}}, tmp_path / f"{shard}_model_states.pt")
    for flat, found in ((torch.ones(3), 0), (nan, 1)):
        content = {"optimizer_state_dict": {"fp32_flat_groups": [flat], "optimizer_state_dict": {"m": nan.clone()}}}
        torch.save(content, tmp_path / f"{shard}_optim_states.pt")
        count, names = judge(tmp_path)
        assert (count, len(names)) == (1, found)


def test_shards_that_the_index_does_not_name_are_left_out(tmp_path):
    state = {"a": torch.ones(3), "b": torch.ones(3)}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, thread_count=2))
    assert current(tmp_path) == [".metadata", "__0_0.distcp", "__0_1.distcp"]
    dcp.save(state, checkpoint_id=tmp_path)
    assert current(tmp_path) == [".metadata", "__0_0.distcp"]


def test_a_dcp_folder_that_would_not_load_is_refused(tmp_path):
    dcp.save({"a": torch.ones(3), "b": torch.ones(3)}, storage_writer=dcp.FileSystemWriter(tmp_path, thread_count=2))
    os.utime(tmp_path / ".metadata", (1, 1))  # As `cp` may leave it.
    assert len(current(tmp_path)) == len(current(tmp_path)) == 3
    with pytest.raises(ValueError, match="has not finished"):
        current(tmp_path, old=[".metadata"])

    os.utime(tmp_path / "__0_0.distcp", (2**32, 2**32))  # The next save has begun.
    with pytest.raises(ValueError, match="has not finished"):
        current(tmp_path)

    (tmp_path / "__0_0.distcp").unlink()
    (tmp_path / ".metadata").touch()
    with pytest.raises(ValueError, match=r"names __0_0\.distcp, which no rank has"):
        current(tmp_path)

    (tmp_path / ".metadata").unlink()
    with pytest.raises(ValueError, match="wait for its result"):
        current(tmp_path)


def test_only_the_latest_of_deepspeeds_folders_is_stored(tmp_path):
    for tag in ("global_step2", "global_step10", "global_step12", "best"):
        (tmp_path / tag).mkdir()
        (tmp_path / tag / "mp_rank_00_model_states.pt").touch()
    (tmp_path / "latest").write_text("global_step10")
    kept = current(tmp_path, old=["global_step12/mp_rank_00_model_states.pt"])
    assert [name.partition("/")[0] for name in kept] == ["best", "global_step10", "latest"]

    shutil.rmtree(tmp_path / "global_step10")
    assert len(current(tmp_path)) == 4


@pytest.mark.parametrize(
    ("weights", "others"),
    [
        (".metadata __0_0.distcp", "notes.txt"),
        ("pytorch_model_fsdp_0/.metadata pytorch_model_fsdp_0/__1_0.distcp", "optimizer_0/__1_0.distcp scheduler.pt"),
        ("model.ckpt/.metadata model.ckpt/__0_0.distcp model.ckpt/meta.pt", "position-0.pt"),
        ("latest a/mp_rank_00_model_states.pt", "zero_to_fp32.py a/zero_pp_rank_0_mp_rank_00_optim_states.pt"),
        ("latest zero_to_fp32.py a/zero_pp_rank_0_model_states.pt a/zero_pp_rank_0_optim_states.pt", "scheduler.pt"),
        ("config.json model.safetensors", "optimizer.pt latest"),
    ],
)
def test_the_weights_are_the_files_that_give_a_model(weights, others):
    assert layouts.weights(f"{weights} {others}".split()) == set(weights.split())
