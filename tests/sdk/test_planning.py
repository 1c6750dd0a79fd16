"""Who writes what of a sharded tensor, for more ranks than a test can start."""

import itertools
import json
import math

import pytest

from epochal._state import describing, planning
from epochal._state.schedule import Schedule
from epochal.protocol import limits

SHAPES = [(1000, 96), (9001, 2048), (3, 50), (70,)]


def chunk(size, count, index):
    step = -(-size // count)
    return [min(size, step * index), min(size, step * (index + 1))]


@pytest.mark.parametrize(("replicas", "rows", "columns"), [(1, 1, 1), (3, 2, 1), (1, 64, 1), (2, 8, 4), (1, 1, 7)])
def test_the_ranks_tile_each_file_in_few_blobs_and_even_shares(replicas, rows, columns):
    tensors = {f"layers.{index}": index % len(SHAPES) for index in range(120)}
    part = {"tensors": tensors, "weights": True, "optimizers": {}, "per_rank": []}
    common = describing.pack({"parts": {"model": part}, "kinds": [["F32", 4, shape, True] for shape in SHAPES]})
    places = list(itertools.product(range(replicas), range(rows), range(columns)))
    structures = [
        {
            "common": common,
            "shards": [["cpu:", [chunk(s[0], rows, row), *(chunk(n, columns, column) for n in s[1:])]] for s in SHAPES],
            "own": [],
            "own_weights": False,
            "torch": [rank, len(places)],
        }
        for rank, (_, row, column) in enumerate(places)
    ]
    plans = json.loads(json.dumps(planning.plan(structures)))
    schedules = [Schedule(plan, (("model", name) for name in tensors)) for plan in plans]

    blobs = sorted((blob.offset, blob.size) for schedule in schedules for blob in schedule.blobs)
    total = sum(4 * math.prod(SHAPES[kind]) for kind in tensors.values())
    ends = [offset + size for offset, size in blobs]
    assert [offset for offset, _ in blobs[1:]] == ends[:-1]
    assert (ends[-1] - blobs[0][0], ends[-1]) == (total, plans[0]["files"][0]["size"])
    assert len(blobs) <= 2200 and max(size for _, size in blobs) <= limits.BLOB_BYTES
    assert max(schedule.size for schedule in schedules) <= 1.2 * total / (rows * columns)
    for rounds in zip(*(schedule.rounds for schedule in schedules), strict=True):
        sent = [(rank, send.rank, send.key) for rank, one in enumerate(rounds) for send in one.sends]
        taken = [(by, rank, got.key) for rank, one in enumerate(rounds) for got in one.receives for by, _ in got.pieces]
        assert sorted(sent) == sorted(taken)
