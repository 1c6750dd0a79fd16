"""Heat maps against the histograms that they are made from, and the verdicts on layers."""

import base64
import math

import numpy as np
import pytest
from sqlalchemy import NullPool, create_engine, text

from epochal._histograms import binning
from epochal.protocol import bins
from epochal.protocol.batch import NO_STEP
from epochal.protocol.histograms import Layer
from epochal_server.histograms import layers
from tests.server.operations.test_backup import admin
from tests.support.histograms import send
from tests.support.rest import Run, ok, refused
from tests.support.waiting import wait_for

BELL = np.random.default_rng(0).normal(size=500)
USUAL, FAR, SPIKE, NAN, HUGE, EMPTY = binning.bin_all(
    [BELL, np.append(BELL, 1e6), np.full(9, 0.5), [np.nan], [-1.7e308, 5e-324, 1.7e308], []]
)
GIVEN = bins.from_counts([0, 3, 0, 1, 2], [-1e300, -8, -7.5, 4, 4, 9])


def sql(server, statement):
    address = server.flag("--db") or f"sqlite:///{server.data / 'epochal.db'}"
    with create_engine(address.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool).begin() as connection:
        return connection.execute(text(statement)).all()


def assert_true(run, logged, **query):
    """Each column has exactly its steps, and no histogram's share of a bin is understated."""
    found = ok(run.api.get(f"{run.path}/heat-map", params={"name": "h", **query}))
    width, shares = found["width"], np.frombuffer(base64.b64decode(found["shares"]), np.uint8).reshape(-1, 64)
    first, last = query.get("from", -math.inf), query.get("to", math.inf)
    expected = {}
    for step in sorted(logged):
        if first < (step // width + 1) * width and step // width * width <= last:
            expected.setdefault(step // width, []).append(step)
    assert len(expected) <= query.get("columns", 256)
    assert list(zip(found["first"], found["last"], found["count"], strict=True)) == [
        (steps[0], steps[-1], len(steps)) for steps in expected.values()
    ]
    for index, steps in enumerate(expected.values()):
        kinds = {id(logged[step]): logged[step] for step in steps}.values()
        filled = [one for one in kinds if len(one.counts)]
        assert found["min"][index] == min((one.min for one in filled), default=None)
        assert found["max"][index] == max((one.max for one in filled), default=None)
        assert found["nonfinite"][index] == sum(logged[step] is NAN for step in steps)
        odd = [step for kind in (NAN, HUGE, FAR) for step in steps if logged[step] is kind]
        assert not odd or found["notable"][index] == odd[0]
        most = np.zeros(64)
        for one in (one for one in filled if one.edges is None):
            coarser = found["exponent"][index] - one.exponent
            places = [((one.base + n) >> coarser) - found["base"][index] for n in range(len(one.counts))]
            most = np.maximum(most, np.bincount(places, one.counts / one.counts.sum(), 64))
        assert ((shares[index] / 255) ** 2 >= most - 1e-6).all()
        assert any(one is GIVEN for one in kinds) or ((shares[index] > 0) == (most > 0)).all()


def test_one_odd_step_shows_at_every_zoom_through_late_writes_rewinds_and_forks(new_server, project):
    with new_server() as server:
        run = Run.start(server.api, project)

        def check(run, logged):
            """Once straight away, and once from digests."""
            for _ in range(2):
                for query in (
                    {},
                    {"columns": 5},
                    {"columns": 40, "from": 2000, "to": 3300},
                    {"from": 2990, "to": 3010},
                ):
                    assert_true(run, logged, **query)
                wait_for(lambda: not sql(server, "SELECT pk FROM histogram_series WHERE backlog >= 64"))

        saved = dict.fromkeys(range(-300, 6900, 3), USUAL) | {3000: FAR, 2400: SPIKE, 6: NAN, 900: HUGE}
        saved |= {1200: EMPTY, 1500: GIVEN}
        send(run, "h", saved)
        send(run, "gradients/w", {0: SPIKE, 1: USUAL})
        run.save(6900)
        undone = dict.fromkeys(range(6901, 7100), SPIKE) | {1: FAR, 3001: NAN, 2**40: USUAL}
        check(run, saved)
        send(run, "h", undone)
        send(run, "gradients/w", {7: FAR, 8: NAN})
        check(run, saved | undone)
        fork = run.fork()
        wait_for(lambda: not sql(server, "SELECT run_pk FROM histogram_copies"))
        run.finish("failed")
        run = run.reopen().restore()
        send(run, "h", {3000: SPIKE})
        send(run, "h", {9000: FAR}, side=True)
        check(run, saved | {3000: SPIKE, 9000: FAR})
        assert_true(fork, saved)

        assert sql(server, "SELECT pk FROM histogram_digests WHERE data IS NOT NULL")
        steps, cursor = [], {}
        while cursor is not None:
            page = ok(run.api.get(f"{fork.path}/histograms", params={"name": "h", "to": 300, "limit": 70, **cursor}))
            steps += [one["step"] for one in page["items"]]
            cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
        assert steps == list(range(-300, 301, 3))
        for one in (run, fork):
            [layer] = ok(run.api.get(f"{one.path}/layers"))["items"]
            assert (layer["step"], layer["peak_step"], layer["nonfinite_step"]) == (1, 1, None)
        send(run, "gradients/w", {2: FAR, 3: NAN})
        [layer] = ok(run.api.get(f"{run.path}/layers"))["items"]
        assert (layer["peak_step"], layer["nonfinite_step"], layer["gradient_norm"]) == (2, 3, "NaN")


def test_a_long_history_reaches_a_fork_in_batches_though_its_source_is_purged(server, project):
    source = Run.start(server.api, project)
    logged = dict.fromkeys(range(5_000), USUAL) | {4_500: FAR}
    send(source, "h", logged)
    send(source, "gradients/w", {0: FAR, 1: USUAL})
    source.save(5_000)
    fork = source.fork().reopen()
    send(fork, "h", {NO_STEP: SPIKE})
    send(source, "h", {5: NAN}, side=True)
    fork.save(5_001)
    source.finish()
    ok(source.api.delete(source.path, params={"purge": True}))

    def rest():
        reply = fork.api.get(f"{fork.path}/histograms", params={"name": "h", "from": 4_998})
        return reply.status_code != 503 and ok(reply)

    assert [one["step"] for one in wait_for(rest)["items"]] == [4_998, 4_999, 5_000]
    wait_for(lambda: not sql(server, "SELECT run_pk FROM histogram_purges"))
    for table in ("histograms", "histogram_series"):
        assert not sql(server, f"SELECT pk FROM {table} WHERE run_pk NOT IN (SELECT pk FROM runs)")
    assert_true(fork, logged | {5_000: SPIKE})
    assert ok(fork.api.get(f"{fork.path}/layers"))["items"][0]["peak_step"] == 0


@pytest.mark.exhaustive
def test_fsck_names_a_damaged_histogram_and_a_purge_removes_it(new_server, project):
    with new_server(EPOCHAL_TRASH_SECONDS=0.1) as server:
        run = Run.start(server.api, project)
        send(run, "h", dict.fromkeys(range(100), USUAL))
        wait_for(lambda: sql(server, "SELECT pk FROM histogram_digests"))
        assert admin(server, "fsck").returncode == 0
        sql(server, "UPDATE histograms SET data = substr(data, 1, 90) WHERE step = 7 RETURNING pk")
        assert f"Run {run.id}, histograms 'h'" in admin(server, "fsck").stdout
        run.finish()
        ok(run.api.delete(run.path))
        wait_for(lambda: not sql(server, "SELECT pk FROM histograms UNION SELECT pk FROM histogram_digests"))


def test_a_malformed_batch_is_refused_whole(server, project):
    run = Run.start(server.api, project)
    good = bins.pack([bins.Entry("h", 0, 0, USUAL, 1)])
    wrong = [
        USUAL._replace(base=0),
        USUAL._replace(max=math.nan),
        USUAL._replace(exponent=-9999),
        GIVEN._replace(nan=-2),
    ]
    bad = [bins.pack([bins.Entry("h", 0, 0, one, 2)]) for one in wrong]
    for body in (*bad, good[:-1], good[:9], good[:-9] + bytes(9), bins.pack([bins.Entry("", 0, 0, USUAL)])):
        refused(run.api.post(f"{run.path}/histograms", params={"writer": "w"}, content=good + body), 422)
    assert ok(run.api.get(f"{run.path}/histogram-names"))["items"] == []


def layer(rms, first=None, gradient=None, weight=None):
    known = {
        "name": "",
        "step": 0,
        "gradient_rms": rms,
        "first_rms": rms if first is None else first,
        "is_shard": False,
    }
    steps = {"nonfinite_step": gradient, "weight_nonfinite_step": weight}
    return Layer(**dict.fromkeys(Layer.model_fields) | known | steps)


@pytest.mark.parametrize(
    ("given", "verdicts"),
    [
        ([layer(1e-2), layer(1e-5), layer(1e-4, first=1e-2), layer(None)], [None] * 4),
        ([layer(1e-12), layer(0), layer(1e-2)], ["vanishing", "vanishing", None]),
        ([layer(1e-9, first=1e-2)], ["vanishing"]),
        ([layer(1e9), layer(5, first=1e-2), layer(1e-2)], ["exploding", "exploding", None]),
        ([layer(1e-3, first=0), layer(1e-6, first=1e-9), layer(1e-2)], [None] * 3),
        ([layer(math.nan, gradient=9), layer(1, gradient=0)], ["nonfinite", "first_nonfinite"]),
        ([layer(math.nan, gradient=9), layer(math.nan, gradient=9, weight=9)], ["nonfinite", "first_nonfinite"]),
    ],
)
def test_layers_are_judged(given, verdicts):
    assert layers.judge(given) == verdicts
