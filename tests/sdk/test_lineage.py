"""Loads and downloads reach the record of the run that made them, with no call."""

import numpy as np
import pytest

import epochal
from tests.support.proxy import Fault, always


@pytest.fixture
def source(proxy, project):
    """A run with checkpoints at the steps 1 to 4."""
    with epochal.init(project) as run:
        for step in range(1, 5):
            run.save({"w": np.full(2, step)}, step)
    with epochal.Client() as client:
        yield client.run(run.id)


@pytest.fixture
def inputs(client):
    return lambda run: [(u["item"]["step"], u["how"], u["ref"]) for u in client.run(run).lineage()["inputs"]]


def test_loads_belong_to_the_open_run_or_the_next_and_outlast_an_outage(
    source, start, run_id, proxy, project, abandon, inputs, tmp_path
):
    state = {"w": np.zeros(2, int)}
    source.checkpoint(1).alias("base")
    epochal.Client().checkpoint(project, "@base").load(state)
    proxy.down = True
    run = start()
    abandon(run)
    proxy.down = False

    with start() as run:
        source.checkpoint(1).download(tmp_path / "again")
        source.checkpoint(2).download(tmp_path / "out")
        with pytest.raises(epochal.CheckpointError):
            source.checkpoint(3).load({"missing": state["w"]})
        run.save(state, 1)
        run.load(state, "latest")
        epochal.Client().run(run.id).checkpoint("latest").load(state)
    with start() as run:
        assert run.restore(state)
        with epochal.attach(source.id):
            source.checkpoint(4).load(state)
    assert inputs(run_id) == [(1, "load", "@base"), (2, "download", "step:2"), (4, "load", "step:4")]

    with epochal.init(project) as later:
        pass
    assert inputs(later.id) == inputs(source.id) == []
    made_from = epochal.Client().run(run_id).checkpoint("latest").lineage()["made_from"]
    assert [origin["item"]["step"] for origin in made_from] == [1, 1, 2]
    assert [use["run"]["id"] for use in source.lineage()["used_by"]] == [run_id] * 3


def test_a_version_is_recorded_once_and_leads_on_to_the_model(proxy, project, start, client, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    with epochal.init(project) as maker:
        for name in ("train", "held-out", "extra"):
            maker.log_artifact(name, tmp_path / "a.txt")
    with start() as run:
        run.use_artifact("train").download(tmp_path / "train")
        epochal.Client().artifact(project, "extra:v0").download(tmp_path / "extra")
        run.save({"w": np.zeros(2)}, 1)
        proxy.rule = always(Fault.DROP_REQUEST, "POST", "artifact-logs/.*/commit")
        model = run.log_artifact("model", tmp_path / "a.txt")
        run.use_artifact("held-out")
        proxy.rule = None
        made_from = model.wait().lineage()["made_from"]
        assert [origin["item"]["artifact"] for origin in made_from] == ["model", "train", "extra"]
    handle = client.run(run.id)
    read = [(use["item"]["artifact"], use["how"]) for use in handle.lineage()["inputs"]]
    assert read == [("train", "use"), ("extra", "download"), ("held-out", "use")]
    made_from = handle.checkpoint("latest").lineage()["made_from"]
    assert [origin["item"]["artifact"] for origin in made_from] == [None, "train", "extra"]

    version = client.artifact(project, "train")
    version.alias("clean")
    assert version.aliases == ["clean"]
    assert [use["run"]["id"] for use in version.lineage()["used_by"]] == [run.id]
    client.protect_alias(project, "train:clean")
    assert [(model["alias"], model["protected"]) for model in client.models(project)] == [("train:clean", True)]
    assert [move["version"] for move in client.alias_history(project, "train:clean")] == [0]


@pytest.mark.exhaustive
def test_what_an_offline_run_read_after_it_logged_a_version_is_no_origin(
    source, client, project, sync, monkeypatch, tmp_path
):
    before, after = source.checkpoint(1), source.checkpoint(2)
    with monkeypatch.context() as patch:
        patch.setenv("EPOCHAL_MODE", "offline")
        with epochal.init(project) as run:
            run.log_artifact("model", before.download(tmp_path / "before"))
            after.download(tmp_path / "after")
    sync()
    assert [origin["item"]["step"] for origin in client.artifact(project, "model").lineage()["made_from"]] == [None, 1]


@pytest.mark.exhaustive
def test_an_offline_run_brings_its_loads_along(source, project, monkeypatch, inputs, sync):
    checkpoint = source.checkpoint(2)
    with monkeypatch.context() as patch:
        patch.setenv("EPOCHAL_MODE", "offline")
        with epochal.init(project) as run:
            checkpoint.load({"w": np.zeros(2, int)})
    sync()
    assert inputs(run.id) == [(2, "load", "step:2")]
