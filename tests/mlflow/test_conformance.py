"""MLflow's real client, with the same expectations of Epochal as of MLflow's own server."""

import math
import random
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.support.rest import unique

pytestmark = pytest.mark.filterwarnings("ignore")  # The client's own, which say nothing of the server.

DELETED_ONLY, ALL = 2, 3


@pytest.fixture(
    params=[
        "epochal_on_sqlite",
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("mlflow_server", "epochal_on_postgres")),
    ],
)
def mlflow(request, connect):
    return connect(request.getfixturevalue(request.param))


@pytest.fixture
def client(mlflow):
    return mlflow.MlflowClient()


@pytest.fixture
def experiment(mlflow):
    return mlflow.set_experiment(unique("/team/δ test")).experiment_id


@contextmanager
def fails(code):
    with pytest.raises(Exception) as caught:
        yield
    assert getattr(caught.value, "error_code", None) == code, repr(caught.value)


def test_experiments(client):
    name = unique("a/b")
    first = client.create_experiment(name, tags={"team": "vision"})
    twin = client.create_experiment(name.replace("/", "-"))
    with fails("RESOURCE_ALREADY_EXISTS"):
        client.create_experiment(name)
    client.set_experiment_tag(first, "stage", "early")
    client.set_experiment_tag(first, "gone", "soon")
    client.delete_experiment_tag(first, "gone")
    found = client.get_experiment_by_name(name)
    assert (found.experiment_id, found.name, found.tags) == (first, name, {"team": "vision", "stage": "early"})
    assert client.get_experiment(twin).name == name.replace("/", "-")
    assert client.get_experiment_by_name(unique()) is None
    assert client.get_experiment("0").name == "Default"
    with fails("RESOURCE_DOES_NOT_EXIST"):
        client.get_experiment("987654")

    def search(condition="", **options):
        found = client.search_experiments(filter_string=f"name LIKE 'a_{name[2:]}%' {condition}", **options)
        return [experiment.experiment_id for experiment in found]

    assert search(order_by=["name DESC"]) == [first, twin]
    assert search("AND tags.stage = 'early'") == [first]
    client.rename_experiment(twin, f"{name} again")
    assert client.get_experiment_by_name(f"{name} again").experiment_id == twin

    run_id = client.create_run(first).info.run_id
    client.delete_experiment(first)
    assert (search(), search(view_type=DELETED_ONLY)) == ([twin], [first])
    assert client.get_experiment(first).lifecycle_stage == client.get_run(run_id).info.lifecycle_stage == "deleted"
    with fails("INVALID_PARAMETER_VALUE"):
        client.create_run(first)
    with fails("RESOURCE_ALREADY_EXISTS"):
        client.create_experiment(name)
    client.restore_experiment(first)
    assert [run.info.run_id for run in client.search_runs([first])] == [run_id]


def test_a_run_without_an_experiment_goes_to_the_default_one(mlflow, client):
    with mlflow.start_run() as run:
        pass
    assert run.info.experiment_id == client.get_experiment_by_name("Default").experiment_id == "0"
    assert run.info.run_id in [found.info.run_id for found in client.search_runs(["0"])]


def test_the_life_of_a_run(mlflow, client, experiment):
    with mlflow.start_run(run_name="parent", description="Why we ran it") as parent:
        assert client.get_run(parent.info.run_id).info.status == "RUNNING"
        with pytest.raises(ZeroDivisionError), mlflow.start_run(nested=True) as child:
            mlflow.log_metric("loss", 1 / 0)
    run_id = parent.info.run_id
    ended = client.get_run(run_id)
    assert (ended.info.status, ended.info.run_name, ended.info.experiment_id) == ("FINISHED", "parent", experiment)
    assert ended.info.end_time >= ended.info.start_time == parent.info.start_time
    assert ended.data.tags["mlflow.note.content"] == "Why we ran it"
    assert ended.info.user_id == ended.data.tags["mlflow.user"]
    assert client.get_run(child.info.run_id).info.status == "FAILED"
    assert client.get_parent_run(child.info.run_id).info.run_id == run_id
    assert list(mlflow.search_runs(filter_string=f"tags.mlflow.parentRunId = '{run_id}'").run_id) == [child.info.run_id]

    for value in (1, 2):
        with mlflow.start_run(run_id=run_id):
            assert client.get_run(run_id).info.status == "RUNNING"
            mlflow.log_metric("score", value)
    assert [metric.value for metric in client.get_metric_history(run_id, "score")] == [1, 2]

    client.update_run(run_id, name="renamed")
    client.set_terminated(run_id, "KILLED", end_time=1_700_000_000_123)
    assert client.get_run(run_id).info.end_time == 1_700_000_000_123
    client.set_terminated(run_id, "KILLED", end_time=1_700_000_005_000)
    now = client.get_run(run_id)
    assert (now.info.status, now.info.end_time) == ("KILLED", 1_700_000_005_000)
    assert now.info.run_name == now.data.tags["mlflow.runName"] == "renamed"

    client.delete_run(run_id)
    assert client.get_run(run_id).info.lifecycle_stage == "deleted"
    assert [run.info.run_id for run in client.search_runs([experiment], run_view_type=DELETED_ONLY)] == [run_id]
    assert (len(client.search_runs([experiment])), len(client.search_runs([experiment], run_view_type=ALL))) == (1, 2)
    with fails("INVALID_PARAMETER_VALUE"):
        client.log_metric(run_id, "score", 3)
    client.restore_run(run_id)
    assert client.get_run(run_id).data.metrics == {"score": 2}
    with fails("RESOURCE_DOES_NOT_EXIST"):
        client.get_run("f" * 32)


def test_a_secret_param_can_be_logged_again(client, experiment):
    run_id = client.create_run(experiment).info.run_id
    for _ in range(2):
        client.log_param(run_id, "api_key", "not-a-real-key")
    assert list(client.get_run(run_id).data.params) == ["api_key"]


def test_params_and_tags_come_back_as_they_were_sent(mlflow, client, experiment):
    params = [
        "0.001",
        "1e-3",
        "1e-05",
        "010",
        "-0",
        "1.0",
        "1",
        "True",
        "None",
        "NaN",
        "inf",
        "",
        " 1",
        "[1, 2]",
        "9" * 30,
    ]
    params = {f"model.p/{number}": value for number, value in enumerate([*params, "<b>δ</b>\n=1", "x" * 6000])}
    tags = {"empty": "", "sum": "a=b", "long": "x" * 5000, "lines": "a\nb"} | {f"t{n}": str(n) for n in range(110)}
    with mlflow.start_run(tags={"first": "1"}) as run:
        mlflow.log_params(params)
        mlflow.log_param("model.p/0", 0.001)
        with fails("INVALID_PARAMETER_VALUE"):
            mlflow.log_param("model.p/6", "1.0")
        mlflow.set_tags(tags)
        mlflow.set_tag("first", "2")
        mlflow.set_tag("t1", "y" * 300)
        for key in ("t0", "t109"):
            mlflow.delete_tag(key)
            del tags[key]
        with fails("RESOURCE_DOES_NOT_EXIST"):
            mlflow.delete_tag("t0")
    data = client.get_run(run.info.run_id).data
    assert data.params == params
    assert {k: v for k, v in data.tags.items() if not k.startswith("mlflow.")} == tags | {"first": "2", "t1": "y" * 300}


def test_metrics_and_their_history(mlflow, client, experiment):
    values = [random.Random(step).gauss(0, 1) for step in range(1500)]
    points = [(value, 1_700_000_000_000 + step, step) for step, value in enumerate(values)]
    with mlflow.start_run() as run:
        run_id = run.info.run_id
        client.log_batch(run_id, metrics=[mlflow.entities.Metric("train/loss", *point) for point in points])
        mlflow.log_metric("far", 1, step=10**10, timestamp=1000)
        mlflow.log_metric("far", 2, step=-3, timestamp=2000)
        mlflow.log_metrics({"nan": math.nan, "large": math.inf}, step=1)
        mlflow.log_metrics({"later": 5}, synchronous=False).wait()
        latest = client.get_run(run_id).data.metrics

    assert math.isnan(latest.pop("nan"))
    assert latest.pop("large") > 1e308  # MLflow's own server turns infinity into the largest float.
    assert latest == {"train/loss": values[-1], "far": 1, "later": 5}
    assert [(m.value, m.timestamp, m.step) for m in client.get_metric_history(run_id, "train/loss")] == points
    assert {(m.step, m.value) for m in client.get_metric_history(run_id, "far")} == {(10**10, 1), (-3, 2)}
    assert client.get_metric_history(run_id, "never") == []
    last = next(m for m in client.get_run(run_id).data._metric_objs if m.key == "train/loss")
    assert (last.value, last.timestamp, last.step) == points[-1]

    paged, token = [], None
    while token or not paged:
        page = client._tracking_client.store.get_metric_history(run_id, "train/loss", 600, token)
        paged, token = [*paged, [metric.step for metric in page]], page.token
    assert paged == [list(range(600)), list(range(600, 1200)), list(range(1200, 1500))]


SEARCHES = [
    ("", None, "edcba"),
    ("metrics.loss < 0.3", None, "cb"),
    ("metrics.`val acc` >= 1 and metrics.loss <= 0.2", None, "b"),
    ("metrics.loss != 0.2", None, "dca"),
    ("metric.loss > -1e-3 AND param.size = '16'", None, "b"),
    ("params.size != '8'", None, "dcb"),
    ('params."size" LIKE "1%"', None, "dcb"),
    ("params.size = '16.0'", None, "d"),
    ("params.size IS NULL", None, "e"),
    ("tags.model ILIKE 'res_et%'", None, "ba"),
    ("tags.model LIKE 'res%'", None, "b"),
    ("tags.model = 'x and y [z]'", None, "c"),
    ("tags.model IS NOT NULL and tags.`mlflow.runName` != 'a'", None, "cb"),
    ("attributes.status = 'RUNNING'", None, "ed"),
    ("run_name = 'c'", None, "c"),
    ("attributes.start_time > 2000 AND attributes.created <= 4000", None, "dc"),
    ("attributes.end_time < 9000", None, "cba"),
    ("attributes.run_id IN ('{a}', '{c}')", None, "ca"),
    ("attributes.run_id NOT IN ('{a}')", None, "edcb"),
    ("", ["metrics.loss"], "cbade"),
    ("", ["metrics.loss DESC"], "abcde"),
    ("", ["params.size ASC"], "cbdae"),
    ("", ["attributes.status DESC", "start_time ASC"], "deabc"),
    ("", ["tags.model DESC", "attributes.run_name"], "cbade"),
]
BAD_FILTERS = [
    "loss < 1",
    "metrics.loss < '1'",
    "params.size = 8",
    "params.size > '8'",
    "metrics.loss < 1 OR metrics.loss > 2",
    "things.loss < 1",
    "tags.model = 'open",
]


def test_searching_runs(mlflow, client, experiment):
    rows = {
        "a": (0.5, "8", "ResNet50"),
        "b": (0.2, "16", "resnet18"),
        "c": (0.1, "128", "x and y [z]"),
        "d": (math.nan, "16.0", None),
        "e": (None, None, None),
    }
    ids = {}
    for number, (name, (loss, size, model)) in enumerate(rows.items(), 1):
        tags = {"model": model} if model else {}
        ids[name] = client.create_run(experiment, start_time=1000 * number, tags=tags, run_name=name).info.run_id
        if size:
            client.log_param(ids[name], "size", size)
            client.log_metric(ids[name], "loss", loss)
        if name == "b":
            client.log_metric(ids[name], "val acc", 1)
        if model:
            client.set_terminated(ids[name], end_time=8000)

    def names(runs):
        return "".join(run.info.run_name for run in runs)

    found = [(f, by, names(client.search_runs([experiment], f.format(**ids), order_by=by))) for f, by, _ in SEARCHES]
    assert found == SEARCHES
    for text in BAD_FILTERS:
        with fails("INVALID_PARAMETER_VALUE"):
            client.search_runs([experiment], text)

    first = client.search_runs([experiment, "987654"], max_results=3)
    second = client.search_runs([experiment], max_results=3, page_token=first.token)
    assert (names(first), names(second), second.token) == ("edc", "ba", None)
    table = mlflow.search_runs(order_by=["metrics.loss"], max_results=2)
    assert (list(table["params.size"]), list(table["metrics.loss"])) == (["128", "16"], [0.1, 0.2])


def test_artifacts(mlflow, client, experiment, tmp_path):
    files = {"weights.bin": random.Random(0).randbytes(17 * 2**20), "empty": b"", "deep/er/δ é.txt": b"text"}
    for path, content in files.items():
        (tmp_path / "out" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / path).write_bytes(content)
    with mlflow.start_run() as run:
        mlflow.log_artifacts(tmp_path / "out", "out")
        mlflow.log_text("a longer first version", "notes.txt")
        mlflow.log_text("second", "notes.txt")
        mlflow.log_dict({"lr": 0.1}, "Out/config.json")
        for row in (1, 2):
            mlflow.log_table({"row": [row]}, "table.json")
    run_id = run.info.run_id

    def listed(path=None):
        return [(file.path, file.file_size or None) for file in client.list_artifacts(run_id, path)]

    assert listed()[:3] == [("Out", None), ("notes.txt", 6), ("out", None)]
    assert listed("out") == [("out/deep", None), ("out/empty", None), ("out/weights.bin", 17 * 2**20)]
    assert listed(".") == [(f"./{path}", size) for path, size in listed()]
    assert listed("notes.txt") == listed("nowhere") == []
    folder = Path(mlflow.artifacts.download_artifacts(f"runs:/{run_id}/out", dst_path=str(tmp_path / "back")))
    assert {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()} == files
    assert mlflow.artifacts.load_text(f"{run.info.artifact_uri}/notes.txt") == "second"
    assert list(mlflow.load_table("table.json", run_ids=[run_id]).row) == [1, 2]
    with pytest.raises(mlflow.MlflowException):
        client.download_artifacts(run_id, "missing.txt", str(tmp_path))

    mlflow.store.artifact.artifact_repository_registry.get_artifact_repository(run.info.artifact_uri).delete_artifacts(
        "out"
    )
    assert [path for path, _ in listed()] == ["Out", "notes.txt", "table.json"]


def test_a_runs_whole_folder_is_also_a_dot(mlflow, client, experiment, tmp_path):
    with mlflow.start_run() as run:
        mlflow.log_text("text", "deep/notes.txt")
    for number, path in enumerate((".", "./", "./deep")):
        (target := tmp_path / str(number)).mkdir()
        client.download_artifacts(run.info.run_id, path, str(target))
        assert (target / "deep/notes.txt").read_text() == "text"


def test_a_model_may_have_any_name_that_the_client_allows(mlflow, client, experiment, tmp_path):
    (file := tmp_path / "weights").write_text("1")
    name = "which? #1 " + "δ" * 200
    with mlflow.start_run():
        model_id = mlflow.initialize_logged_model(name).model_id
        client.log_model_artifact(model_id, str(file))
    assert mlflow.get_logged_model(model_id).name == name
    assert [(file.path, file.file_size) for file in client.list_logged_model_artifacts(model_id)] == [("weights", 1)]


def test_a_logged_model_loads_again_and_repeats_no_point(mlflow, client, experiment, recwarn):
    with mlflow.start_run() as run:
        mlflow.log_param("factor", 2)
        mlflow.log_metric("loss", 0.5)
        mlflow.log_input(mlflow.data.from_numpy(np.eye(2), name="eye"), context="training")
        logged = mlflow.pyfunc.log_model(
            name="doubler", python_model=lambda model_input: model_input * 2, pip_requirements=[], tags={"a": "b"}
        )
    for uri in (logged.model_uri, f"runs:/{run.info.run_id}/doubler"):
        assert mlflow.pyfunc.load_model(uri).predict(np.array([1, 2])).tolist() == [2, 4]
    model = mlflow.get_logged_model(logged.model_id)
    assert (model.name, str(model.status), model.params, model.tags["a"]) == ("doubler", "READY", {"factor": "2"}, "b")
    ended = client.get_run(run.info.run_id)
    assert [output.model_id for output in ended.outputs.model_outputs] == [logged.model_id]
    assert [used.dataset.name for used in ended.inputs.dataset_inputs] == ["eye"]
    assert len(client.get_metric_history(run.info.run_id, "loss")) == 1
