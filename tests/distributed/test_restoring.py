"""Restoring on several ranks and hosts: what crosses the network, damage, misfits, and ranks that are lost."""

import re

import numpy as np
import pytest

import epochal
from tests.support.processes import Server
from tests.support.proxy import Proxy
from tests.support.rest import on_disk

COMMON = """
from epochal._client import reading
reading._HELD_BYTES = 50_000  # So that these states are large.
def layers(seed):
    return [numpy.random.default_rng([seed, n]).integers(0, 256, 100_000, numpy.uint8) for n in range(40)]
"""


def layers(seed):
    return [np.random.default_rng([seed, n]).integers(0, 256, 100_000, np.uint8) for n in range(40)]


@pytest.fixture
def save(server, project, monkeypatch, tmp_path):
    """For each seed, a checkpoint of each kind, with no copy left on this host."""
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)

    def save(*seeds):
        with epochal.init(project, id=project, policy={"last": 9}) as run:
            for seed in seeds:
                run.save({"model": layers(seed)}, seed)
                (folder := tmp_path / f"files{seed}").mkdir()
                (folder / f"only-in-{seed}").touch()
                (folder / "shard").write_bytes(b"".join(layers(seed)[:10]))
                run.save_files(folder, seed)

    return save


def test_each_host_fetches_once_by_its_own_way_and_all_fall_back_together(launch, server, save, tmp_path):
    save(811, 812)
    with Proxy(server) as near, Proxy(server) as far:
        ranks = launch.script(
            COMMON
            + f"""
host = "aabbc"[rank]
socket.gethostname = lambda: host
os.environ.update(EPOCHAL_HOME=host, LOCAL_WORLD_SIZE="2", EPOCHAL_URL={near.url!r} if host == "a" else {far.url!r})
if host == "c":
    del os.environ["EPOCHAL_TOKEN"]
def holds(seed):
    return all(map(numpy.array_equal, state["model"], layers(seed)))
def listing(folder):
    return sorted(os.listdir(folder)), Path(folder, "shard").read_bytes() == b"".join(layers(seed)[:10])
with epochal.init(ID, id=ID, resume="must") as run:
    state = {{"model": layers(0)}}
    say(caught(lambda: run.restore({{**state, "extra": 1}} if rank == 3 else state)), holds(0))
    for folder in ("first", "second"):
        state = {{"model": layers(0)}}
        seed = run.restore(state).step
        say(seed, holds(seed), run.restore_files(f"{{host}}/{{folder}}").step, *listing(f"{{host}}/{{folder}}"))
        wait_for(Path("damaged").exists)
    run.should_stop
    say([name for _, _, names in os.walk(f"{{host}}/copies") for name in names])
""",
            size=5,
        )
        for rank in ranks.ranks:
            rank.wait_for_output("only-in-812")
        crossed = [proxy.total(proxy.received, "/checkpoints/.*/blobs") for proxy in (near, far)]
        for blob in (layers(812)[-1].tobytes(), b"".join(layers(812)[:10])):
            on_disk(server, blob)[0].unlink()
        (tmp_path / "damaged").touch()
        ranks.wait()

    assert [round(size / 5e6, 1) for size in crossed] == [2, 1]  # Rank 0 also fetches for the host without a token.
    for (misfit, is_untouched), newest, older, left in ranks.said:
        assert re.match(r"MissingPartError: .*rank 3.*'extra'", misfit) and is_untouched
        assert [newest, older] == [[seed, True, seed, [f"only-in-{seed}", "shard"], True] for seed in (812, 811)]
        assert left == [[]]


@pytest.mark.exhaustive
def test_every_rank_reads_from_s3_by_itself(launch, minio, tmp_path):
    store = minio.new_store()
    with Server(tmp_path / "own", *store.flags, **store.env) as server, Proxy(server) as proxy:
        ranks = launch.script(
            COMMON
            + """
os.environ.update(EPOCHAL_HOME=f"host{rank}", EPOCHAL_COPIES_BYTES="0")
with epochal.init(ID, id=ID) as run:
    run.save({"model": layers(814)}, 1)
    run.restore(state := {"model": layers(0)})
    say(all(map(numpy.array_equal, state["model"], layers(814))))
""",
            EPOCHAL_URL=proxy.url,
            EPOCHAL_TOKEN=server.token,
        ).wait()
    assert ranks.said == [[[True]]] * 2
    assert proxy.total(proxy.requests, "/checkpoints/.*/blobs") == 0
    assert proxy.total(proxy.requests, "/checkpoints/.*/links") >= 2


@pytest.mark.parametrize(
    ("lost", "fault", "error"),
    [
        (1, "STOP", "Rank 1 has hung"),
        pytest.param(0, "STOP", "Rank 0 .*hung", marks=pytest.mark.exhaustive),
        pytest.param(0, "sleep", "Rank 0 .*hung", marks=pytest.mark.exhaustive),
        pytest.param(1, "KILL", "Rank 1 died", marks=pytest.mark.exhaustive),
        pytest.param(0, "KILL", "Rank 0 died", marks=pytest.mark.exhaustive),
    ],
)
def test_nobody_waits_for_a_rank_that_is_lost_while_it_loads(launch, save, lost, fault, error):
    save(813)
    ranks = launch.script(
        COMMON
        + f"""
class Layers:
    def state_dict(self):
        return layers(0)
    def load_state_dict(self, _):
        if rank == {lost}:
            time.sleep(600) if {fault!r} == "sleep" else signal.raise_signal(signal.Signals["SIG{fault}"])
run = epochal.init(ID, id=ID, resume="must")
run.should_stop
os.environ["EPOCHAL_RANK_TIMEOUT"] = "3"
say(caught(lambda: run.restore({{"model": Layers()}})))
""",
        size=3,
    )
    for rank in {0, 1, 2} - {lost}:
        ranks.ranks[rank].wait_for_output("SAID")
        assert re.match(f"RankError: .*{error}", ranks.said[rank][0][0])
