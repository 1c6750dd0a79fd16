from tests.support.rest import ok


def test_a_blob_that_kept_checkpoints_share_is_counted_once(api, start):
    run, other = start(policy={"last": 2}), start()
    path = f"{run.path}/checkpoint-storage"
    assert ok(api.get(path)) == {"kept": 0, "logical_bytes": 0, "stored_bytes": 0, "pruned": 0}

    frozen = b"f" * 100
    for step in (1, 2, 3):
        run.save(step, files={"model.bin": [frozen, bytes([step]) * 10]})
    ok(run.declare(4, {"model.bin": b"never committed"}))
    other.save(1, files={"model.bin": [frozen, b"of another run"]})
    assert ok(api.get(path)) == {"kept": 2, "logical_bytes": 220, "stored_bytes": 120, "pruned": 1}
