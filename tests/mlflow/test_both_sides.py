"""What MLflow's client logs is an ordinary run in Epochal, and Epochal's own runs are open to MLflow's client."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import epochal
from tests.support.mlflow import QUIET
from tests.support.processes import Server, Worker, clean_environment
from tests.support.rest import Run, ok, on_disk, unique
from tests.support.waiting import wait_for

pytestmark = pytest.mark.filterwarnings("ignore:::mlflow")

SCRIPT = Path(__file__).with_name("script.py")


@pytest.fixture
def server(epochal_on_sqlite):
    return epochal_on_sqlite


@pytest.fixture
def mlflow(connect, server):
    return connect(server)


def check_scripts_run(run):
    assert (run.status, run.config) == ("finished", {"lr": 0.01, "layers": 2, "optimizer": "sgd"})
    assert list(run.scalars("train/loss").steps) == list(range(20))
    assert run.summary["train/loss"]["last"] < 0.01


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("prefixed"), "--root-path", "/tools/track") as server:
        yield server


def test_a_script_runs_unchanged(prefixed, tmp_path, project):
    variables = {"MLFLOW_TRACKING_URI": prefixed.url, "MLFLOW_TRACKING_TOKEN": prefixed.token}
    env = clean_environment(**QUIET, **variables, MLFLOW_EXPERIMENT_NAME=f"/team/{project}")
    subprocess.run([sys.executable, SCRIPT], env=env, cwd=tmp_path, check=True)

    client = epochal.Client(prefixed.url, prefixed.token)
    (run,) = client.runs(f"team-{project}", 'config.lr < 0.1 and "dataset=digits" in tags')
    check_scripts_run(run)
    (row,) = ok(prefixed.api.post(f"/projects/team-{project}/table", json={"config": ["lr"]}))["rows"]
    assert row["config"] == {"lr": 0.01} and row["duration"] > 0
    media = ok(prefixed.api.get(f"/runs/{run.id}/media"))["items"]
    assert [(item["name"], item["kind"]) for item in media] == [("model.json", "file"), ("plots/sample.png", "image")]


@pytest.mark.exhaustive
def test_a_script_can_log_to_the_run_of_the_job_that_it_is(prefixed, project, tmp_path):
    joining = "MLFLOW_TRACKING_URI=$EPOCHAL_URL MLFLOW_TRACKING_TOKEN=$EPOCHAL_TOKEN MLFLOW_RUN_ID=$EPOCHAL_RUN_ID"
    with Worker(prefixed, tmp_path, **QUIET):
        command = ["sh", "-c", f'{joining} exec python "$0"', str(SCRIPT)]
        job = epochal.Client(prefixed.url, prefixed.token).submit(command=command, project=project).wait(120)
    check_scripts_run(job)


def test_a_run_without_heartbeats_outlives_a_lease_and_can_be_cancelled(mlflow, server, project):
    client = mlflow.MlflowClient()
    parent = client.create_run(client.create_experiment(project), run_name="search")
    tags = {"mlflow.parentRunId": parent.info.run_id, "mlflow.source.git.commit": "abc123"}
    child_id = client.create_run(parent.info.experiment_id, tags=tags).info.run_id
    Run.start(server.api, project).wait_until("lost")
    client.log_metric(child_id, "loss", 1)

    child = Run(server.api, ok(server.api.get(f"/runs/{child_id}")))
    view = child.view()
    assert (view["status"], view["group"], view["commit"], view["tags"]) == ("running", "search", "abc123", [])
    assert view["duration"] >= 1
    child.cancel()
    assert [attempt["outcome"] for attempt in child.attempts()] == ["cancelled"]
    assert client.get_run(child_id).info.status == "KILLED"


def test_an_edit_on_either_side_is_seen_on_the_other(mlflow, server, project):
    run = Run.start(server.api, project, config={"optimizer": {"lr": 0.1}, "sizes": [1, 2]}, tags=["baseline", "a=b"])
    run.log("loss", [1, 2], [0.5, "-Infinity"])
    client = mlflow.MlflowClient()
    (found,) = client.search_runs([client.get_experiment_by_name(project).experiment_id], "params.optimizer.lr = '0.1'")
    assert (found.data.params, found.data.metrics) == (
        {"optimizer.lr": "0.1", "sizes": "[1, 2]"},
        {"loss": -float("inf")},
    )
    assert found.data.tags == {"baseline": "", "a": "b", "mlflow.runName": run.id}

    client.set_tag(run.id, "a", "c")
    client.set_tag(run.id, "mlflow.note.content", "Looks good")
    assert (run.view()["tags"], run.view()["notes"]) == (["baseline", "a=c"], "Looks good")
    ok(server.api.patch(run.path, json={"tags": [], "notes": "", "name": "best"}))
    assert client.get_run(run.id).data.tags == {"mlflow.runName": "best"}
    with pytest.raises(mlflow.MlflowException, match="cannot change"):
        client.log_param(run.id, "optimizer", "adam")


def test_opening_a_run_of_the_sdks_does_not_fence_it(mlflow, server, project):
    run = Run.start(server.api, project, policy={"best": [{"metric": "acc", "mode": "max"}]})
    run.save(5)
    for wait in (lambda: None, lambda: run.wait_until("lost")):
        wait()
        with mlflow.start_run(run_id=run.id):
            mlflow.log_metric("acc", 0.9, step=5)
        ok(run.heartbeat())
    assert run.finish()["attempt"] == 1
    assert ok(run.select("best"))["metrics"] == {"acc": 0.9}


def test_an_artifact_that_is_replaced_or_purged_frees_its_bytes(mlflow, server, project):
    first, second = unique(), unique()
    mlflow.set_experiment(project)
    with mlflow.start_run() as run:
        mlflow.log_text(first, "model.txt")
        assert on_disk(server, first.encode())
        mlflow.log_text(second, "model.txt")
        mlflow.log_text(second, "model.txt")
    wait_for(lambda: not on_disk(server, first.encode()), "the replaced bytes to go")
    assert mlflow.artifacts.load_text(f"{run.info.artifact_uri}/model.txt") == second
    ok(server.api.delete(f"/projects/{project}", params={"purge": True}))
    assert mlflow.get_experiment_by_name(project) is None
    wait_for(lambda: not on_disk(server, second.encode()), "the purged bytes to go")


def test_images_with_a_key_share_a_name_and_keep_their_paths(mlflow, server, project, tmp_path):
    mlflow.set_experiment(project)
    with mlflow.start_run() as run:
        for step in (5, 10, 10):
            mlflow.log_image(np.full((2, 2, 3), step, np.uint8), key="val/sample", step=step, synchronous=True)
        mlflow.log_text("not a folder", "images/val")
    run_id, client = run.info.run_id, mlflow.MlflowClient()
    names = ok(server.api.get(f"/runs/{run_id}/media-names"))["items"]
    assert [(name["name"], name["kind"], name["count"], name["last_step"]) for name in names] == [
        ("images/val", "file", 1, 0),
        ("images/val/sample", "image", 3, 10),
        ("images/val/sample (thumbnail)", "file", 3, 10),
    ]
    folder = Path(client.download_artifacts(run_id, "images", str(tmp_path)))
    assert (len(list(folder.iterdir())), len(list(folder.glob("val~sample+step+10+*")))) == (7, 4)
    (fifth,) = folder.glob("*+step+5+*.png")
    assert mlflow.artifacts.load_image(f"{run.info.artifact_uri}/images/{fifth.name}").getpixel((0, 0)) == (5, 5, 5)


def test_an_artifact_comes_after_what_the_sdk_logged_at_its_path(mlflow, server, project, monkeypatch):
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    with epochal.init(project) as run:
        run.log_text("notes.txt", "first", step=7)
        for count in (3, 2):
            run.log_image("val/batch", [np.full((2, 2, 3), count * n, np.uint8) for n in range(count)])
    listed = [file.path for file in mlflow.MlflowClient().list_artifacts(run.id, "val/batch")]
    assert listed == ["val/batch/image-0.png", "val/batch/image-1.png"]
    assert mlflow.artifacts.load_image(f"runs:/{run.id}/{listed[1]}").getpixel((0, 0)) == (2, 2, 2)
    for text in ("second", "third"):
        mlflow.MlflowClient().log_text(run.id, text, "notes.txt")
    media = ok(server.api.get(f"/runs/{run.id}/media", params={"name": "notes.txt"}))["items"]
    contents = [server.api.get(f"/runs/{run.id}/media/{item['id']}/content").text for item in media]
    assert contents == ["first", "third"]


def test_what_is_not_supported_says_so(mlflow, project):
    client = mlflow.MlflowClient()
    for call in (
        lambda: client.create_registered_model("model"),
        lambda: client.search_model_versions(),
        lambda: client.create_experiment(project, artifact_location="s3://bucket/runs"),
        lambda: client.search_runs(["0"], "datasets.name = 'digits'"),
        lambda: mlflow.create_external_model(),
    ):
        with pytest.raises(mlflow.MlflowException, match="support"):
            call()
