"""`epochal import` from MLflow's own server, and from a stand-in for what that cannot be made to answer."""

import base64
import http.server
import json
import math
import re
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

import epochal
from epochal.cli import main
from epochal.importers.mlflow import server as theirs
from tests.support.programs import require_program
from tests.support.proxy import Fault, Proxy, always, chaos

START = 1_556_704_800_000  # 2019-05-01T10:00:00Z


@pytest.fixture
def run_import(server, monkeypatch, capsys, tmp_path):
    """Runs the command in this process. Gives its status, its report or None, and all that it printed."""
    for name in ("URI", "TOKEN", "USERNAME", "PASSWORD"):
        monkeypatch.delenv(f"MLFLOW_TRACKING_{name}", raising=False)
    for name, value in {"EPOCHAL_URL": server.url, "EPOCHAL_TOKEN": server.token, "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(theirs, "_LONGEST_PAUSE_SECONDS", 0)
    for name in ("_PAGE_EXPERIMENTS", "_PAGE_RUNS", "_PAGE_POINTS"):
        monkeypatch.setattr(theirs, name, 3)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["epochal", "import", *arguments])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return exit_.value.code or 0, json.loads(out) if out.startswith("{") else None, out + err

    return run


@pytest.fixture
def client(server):
    with epochal.Client(server.url, server.token) as client:
        yield client


class Tracking:
    """Writes to MLflow's server by its REST API, which spares the seconds that importing its client takes."""

    def __init__(self, api):
        self.api = api

    def post(self, path, **body):
        reply = self.api.post(f"/mlflow/{path}", json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def experiment(self, name, **fields):
        return self.post("experiments/create", name=name, **fields)["experiment_id"]

    def start(self, experiment, name, tags=None, params=None):
        info = self.post("runs/create", experiment_id=experiment, run_name=name, start_time=START)["run"]["info"]
        pairs = {"tags": tags or {}, "params": params or {}}
        batch = {kind: [{"key": key, "value": value} for key, value in given.items()] for kind, given in pairs.items()}
        self.post("runs/log-batch", run_id=info["run_id"], **batch)
        return info

    def log(self, run, key, *points):
        """Each point is a step, a value and its seconds since the start."""
        metrics = [{"key": key, "step": s, "value": v, "timestamp": START + 1000 * t} for s, v, t in points]
        self.post("runs/log-batch", run_id=run["run_id"], metrics=metrics)

    def end(self, run, status, seconds):
        self.post("runs/update", run_id=run["run_id"], status=status, end_time=START + 1000 * seconds)

    def put(self, owner, path, content):
        root = urlsplit(owner["artifact_uri"]).path
        self.api.put(f"/mlflow-artifacts/artifacts{root}/{path}", content=content).raise_for_status()


@pytest.fixture
def tracking(mlflow_server):
    with httpx.Client(base_url=f"{mlflow_server.url}/api/2.0", timeout=60) as api:
        yield Tracking(api)


def shown(server, run, *fields):
    reply = server.api.get(f"/runs/{run['run_id']}").json()
    return [reply[field] for field in fields]


def points(run, name):
    series = run.scalars(name)
    return list(zip(series.steps.tolist(), series.values.tolist(), (series.times - START / 1000).tolist(), strict=True))


def files(server, run_id):
    items = server.api.get(f"/runs/{run_id}/media").json()["items"]
    return {item["name"]: server.api.get(f"/runs/{run_id}/media/{item['id']}/content").content for item in items}


@pytest.mark.exhaustive
def test_experiments_arrive_whole_over_a_bad_link(
    server, mlflow_server, tracking, run_import, client, project, tmp_path
):
    first = tracking.experiment(f"/team/{project}")
    direct = tracking.experiment(f"{project}-direct", artifact_location=str(tmp_path / "direct"))
    for name in ("a", "b"):
        tracking.experiment(f"{project}-{name}")
    params = {"lr": "0.01", "opt.layers": "3", "ema": "True", "seed": "007", "none": "None", "empty": ""}
    tags = {"team": "vision", "baseline": "", "long": "x" * 300, "mlflow.note.content": "*Good*"}
    parent = tracking.start(first, "sweep", tags | {"mlflow.source.git.commit": "abc123"}, params)
    curve = [(step, 1 / (step + 2), step + 2) for step in range(-1, 6)] + [(5, 0.0, 8), (2**40, 0.1, 9)]
    tracking.log(parent, "val/loss é", *curve)
    tracking.log(parent, "odd", (0, "Infinity", 1), (1, "-Infinity", 2), (2, "NaN", 3))
    tracking.end(parent, "FINISHED", 3600)
    for path, content in {"plots/a b/é.png": b"image", "empty": b"", "model.pt": bytes(2000)}.items():
        tracking.put(parent, path, content)
    model = tracking.post("logged-models", experiment_id=first, name="net", source_run_id=parent["run_id"])
    model = model["model"]["info"]
    tracking.put(model, "data/weights.bin", b"weights")
    tracking.post("runs/outputs", run_id=parent["run_id"], models=[{"model_id": model["model_id"], "step": 0}])
    children = {
        status: tracking.start(first, status, {"mlflow.parentRunId": parent["run_id"]})
        for status in ("FAILED", "KILLED", "deleted")
    }
    tracking.end(children["FAILED"], "FAILED", 5)
    tracking.end(children["KILLED"], "KILLED", 5)
    tracking.post("runs/delete", run_id=children["deleted"]["run_id"])
    local, _ = tracking.start(direct, "local"), tracking.start(direct, "elsewhere")
    folder = tmp_path / "direct" / local["run_id"] / "artifacts"
    folder.mkdir(parents=True)
    for name in ("#1.txt", "report.txt"):
        (folder / name).write_text("direct")

    chosen = ["--experiment", f"/team/{project}", "--experiment", f"{project}-direct"]
    with Proxy(mlflow_server) as proxy:
        flaky = chaos(seed=3, rate=0.15, faults=(Fault.DROP_REPLY, Fault.CUT_REPLY))
        proxy.rule = lambda method, path: None if "experiments" in path else flaky(method, path)
        status, _, text = run_import(proxy.url, *chosen, "--max-file-size", "1kB")
    assert status == 1 and len(proxy.faults) > 2, text
    for part in (
        "[5/5]",
        "Skipped runs that are deleted in MLflow: 1.",
        "Skipped tags that do not fit one line of 256 characters: 1, first 'long'.",
        "Skipped files over 1.0 kB, 2.0 kB in all: model.pt (2.0 kB).",
        "where it found none: 1.",
        "#1.txt: MLflow answered 400 (Invalid path).",
        "Projects 2: runs 5, new points 12, new files 4. Not imported: 1.",
    ):
        assert part in text

    assert shown(server, parent, "project", "name", "status", "created", "ended", "duration") == [
        *(f"team-{project}", "sweep", "finished", "2019-05-01T10:00:00Z", "2019-05-01T11:00:00Z", 3600)
    ]
    config = {"lr": 0.01, "opt.layers": 3, "ema": True, "seed": "007", "none": None, "empty": ""}
    assert shown(server, parent, "config", "tags", "notes", "group", "commit") == [
        *(config, ["imported", "baseline", "team=vision"], "*Good*", None, "abc123")
    ]
    assert shown(server, children["FAILED"], "status", "group") == ["failed", "sweep"]
    assert shown(server, children["KILLED"], "status", "group") == ["cancelled", "sweep"]
    run = client.run(parent["run_id"])
    assert points(run, "val/loss é") == curve
    assert repr(run.scalars("odd").values.tolist()) == repr([math.inf, -math.inf, math.nan])
    weights = f"models/net/{model['model_id']}/data/weights.bin"
    assert files(server, run.id) == {"plots/a b/é.png": b"image", "empty": b"", weights: b"weights"}
    assert [item.kind for item in run.media("plots/a b/é.png")] == ["image"]
    assert files(server, local["run_id"]) == {"report.txt": b"direct"}

    with Proxy(mlflow_server) as proxy:
        status, report, _ = run_import(proxy.url, *chosen[:2], "--json")
        assert [(run["new"], run["new_files"]) for run in report["runs"] if run["name"] == "sweep"] == [(0, 1)]
        assert (status, proxy.total(proxy.requests, "get-history|get-artifact|artifacts/files")) == (0, 1)
    assert files(server, run.id)["model.pt"] == bytes(2000)
    assert f"Did you mean '{project}-a'?" in run_import(mlflow_server.url, "--experiment", f"{project}-aa")[2]


def test_a_run_that_goes_on_logging(server, mlflow_server, tracking, run_import, client, project):
    run = tracking.start(tracking.experiment(project), "live", {"stage": "warmup"})

    def sync(*flags):
        status, report, text = run_import(proxy.url, "--experiment", project, "--json", *flags)
        assert status == 0, text
        [sent] = report["runs"] or [None]
        return sent and (sent["id"], sent["new"], sent["replaced"], sent["new_files"])

    with Proxy(mlflow_server) as proxy:
        id_ = run["run_id"]
        tracking.log(run, "loss", (0, 3, 1), (1, 2, 2))
        tracking.log(run, "unstepped", (0, 7, 1))
        tracking.put(run, "last.pt", b"epoch 1")
        assert [sync(), sync()] == [(id_, 3, False, 1), (id_, 0, False, 0)]
        assert shown(server, run, "status", "ended", "attempt") == ["lost", "2019-05-01T10:00:02Z", 1]
        server.api.patch(f"/runs/{id_}", json={"name": "mine", "tags": ["stage=warmup", "keep"]}).raise_for_status()

        tracking.log(run, "loss", (2, 1, 3))
        tracking.log(run, "unstepped", (0, 6, 3))
        tracking.put(run, "last.pt", b"epoch 2")
        late = {"tags": [{"key": "stage", "value": "done"}], "params": [{"key": "late", "value": "1"}]}
        tracking.post("runs/log-batch", run_id=id_, **late)
        assert sync() == (id_, 2, False, 1)
        tracking.end(run, "FINISHED", 60)
        assert sync() == (id_, 0, False, 0)
        assert shown(server, run, "name", "status", "ended", "duration", "tags", "config") == [
            *("mine", "finished", "2019-05-01T10:01:00Z", 60, ["keep", "stage=done"], {"late": 1})
        ]
        assert points(client.run(id_), "unstepped") == [(0, 7, 1), (0, 6, 3)]
        assert files(server, id_) == {"last.pt": b"epoch 2"}

        tracking.log(run, "loss", (1, 9, 99))  # At an earlier step, which MLflow's list of runs does not show.
        assert [sync(), sync("--recheck")] == [(id_, 0, False, 0), (id_, 1, False, 0)]
        assert points(client.run(id_), "loss") == [(0, 3, 1), (1, 2, 2), (1, 9, 99), (2, 1, 3)]

        address = f"{server.url}/api/2.0/mlflow-artifacts/artifacts/0/{id_}/artifacts/last.pt"
        server.api.put(address, content=b"logged after the switch").raise_for_status()
        assert sync("--recheck") == (id_, 0, False, 0)
        assert server.api.get(address).content == b"logged after the switch"

        for status in ("RUNNING", "FAILED"):
            resumed = {"run_id": id_, "status": status}
            server.api.post(f"{server.url}/api/2.0/mlflow/runs/update", json=resumed).raise_for_status()
        assert "continued" in run_import(proxy.url, "--experiment", project)[2]
        assert shown(server, run, "status") == ["failed"]

        server.api.delete(f"/runs/{id_}").raise_for_status()
        assert sync() is None
        copy, *counts = sync("--project", f"{project}-copy")
        assert copy.startswith("import-") and counts == [6, False, 1]
        assert f"experiment={project}" in server.api.get(f"/runs/{copy}").json()["tags"]
        server.api.delete(f"/runs/{id_}?purge=true").raise_for_status()
        assert sync("--project", f"{project}-copy", "--recheck") == (copy, 0, False, 0)

        proxy.rule = always(Fault.DROP_REQUEST, pattern="get-history")
        status, report, _ = run_import(proxy.url, "--experiment", project, "--json")
        assert (status, report["runs"]) == (1, []) and "failed at" in report["failed"][0]["text"]


@contextmanager
def stand_in(answer, tls=None):
    """`answer(route, query)` gives a status and a body. Yields the address and the headers seen."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            address, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            query = json.loads(body) if body else dict(parse_qsl(address.query))
            status, reply = answer(address.path.removeprefix("/under/api/2.0/mlflow/"), query)
            self.send_response(status)
            self.send_header("Location", "/login?state=1")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        if tls:
            listener.socket = tls.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{listener.server_port}/under", seen
        finally:
            listener.shutdown()


def test_an_old_server_with_bad_runs_that_goes_down(server, run_import, client, project, tmp_path):
    def run(name, **info):
        info = {"run_uuid": f"{project}-{name}", "status": "FINISHED", "start_time": str(START)} | info
        return {"info": info, "data": {"metrics": [{"key": "a"}], "tags": [{"key": "mlflow.runName", "value": name}]}}

    busy, down = [503, 429], False

    def answer(path, query):
        nonlocal down
        name = query.get("run_id", "").rpartition("-")[2]
        down = down or name == "last"
        if down or (name == "good" and busy):
            return 503 if down else busy.pop(), {}
        if name == "broken":
            return 500, {"error_code": "INTERNAL_ERROR", "message": "Metric 'a' is malformed"}
        return 200, {
            "experiments/search": {"experiments": [{"experiment_id": "1", "name": project}]},
            "runs/search": {"runs": [run("x", start_time="soon"), *map(run, ["broken", "good", "last", "never"])]},
            "metrics/get-history": {"metrics": [{"value": 1, "step": "7", "timestamp": str(START + 2000)}]},
        }.get(path, {})

    with stand_in(answer) as (address, seen):
        status, report, text = run_import(f"http://ada:s3cr%2Ft@{address}/#/experiments/1", "--json")
    assert status == 1 and f"http://{address}" in text and "503" in text
    [malformed, broken] = (failure["text"] for failure in report["failed"])
    assert "start_time" in malformed and "500 (Metric 'a' is malformed)" in broken
    [good] = client.runs(project)
    assert (good.name, points(good, "a")) == ("good", [(7, 1, 2)])

    assert {headers["Authorization"] for headers in seen} == {f"Basic {base64.b64encode(b'ada:s3cr/t').decode()}"}
    stored = server.api.get(f"/runs/{good.id}/attempts").text
    assert address in stored
    assert "s3cr" not in text + stored + "".join(path.read_text() for path in (tmp_path / "home").rglob("*.json"))


def test_each_server_gets_only_its_own_credentials(server, run_import, monkeypatch, tmp_path):
    with stand_in(lambda *_: (401, {})) as (address, seen):

        def sent(**variables):
            with monkeypatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(f"MLFLOW_TRACKING_{name}", value)
                status, _, text = run_import(f"http://{address}")
            assert status == 1 and "answered 401" in text and server.token not in str(seen[-1])
            return seen[-1]["Authorization"], "was not sent" in text

        assert sent() == (None, False)
        assert sent(TOKEN="theirs\n") == ("Bearer theirs", False)
        assert sent(TOKEN="theirs", USERNAME="a", PASSWORD="b") == ("Basic YTpi", False)
        assert sent(TOKEN=server.token) == sent(USERNAME="a", PASSWORD=f"ep_{'x' * 43}") == (None, True)
        assert sent(TOKEN="a colleague's", URI=server.url) == (None, True)
        (tmp_path / ".mlflow").mkdir()
        (tmp_path / ".mlflow/credentials").write_text(
            "[mlflow]\nmlflow_tracking_username=a\nmlflow_tracking_password=b"
        )
        assert sent() == ("Basic YTpi", False)
        seen.clear()
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "theirs")
        monkeypatch.setenv("EPOCHAL_URL", f"http://{address}")  # Now the stand-in plays Epochal.
        run_import(f"http://{address}/mlflow")
        assert {headers["Authorization"] for headers in seen} == {f"Bearer {server.token}"}


def test_tls_follows_mlflows_variables(run_import, monkeypatch, tmp_path):
    pem = tmp_path / "both.pem"
    made = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    pem.write_bytes(subprocess.check_output([require_program("openssl"), *made.split(), "-keyout", "-"]))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    with stand_in(lambda *_: (200, {}), tls) as (address, _):

        def said(**variables):
            with monkeypatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(f"MLFLOW_TRACKING_{name}", str(value))
                return run_import(f"https://{address}")[2]

        assert "Cannot trust" in said(CLIENT_CERT_PATH=pem)
        assert "Cannot reach" in said(SERVER_CERT_PATH=pem)
        assert "no runs" in said(SERVER_CERT_PATH=pem, CLIENT_CERT_PATH=pem)
        assert "no runs" in said(INSECURE_TLS="True", CLIENT_CERT_PATH=pem)
        assert "contradict" in said(INSECURE_TLS=1, SERVER_CERT_PATH=pem)
        assert "SERVER_CERT_PATH names no PEM file" in said(SERVER_CERT_PATH="missing.pem")


def test_refusals_name_the_cause_and_no_password(server, run_import):
    def error(*arguments):
        status, _, text = run_import(*arguments)
        assert status == 1 and re.fullmatch(r"Error: .*\n", text) and "s3cr" not in text, text
        return text

    for password in ("s3cr/t", "12/s3cr", "s3cr#t", "12?s3cr"):
        assert "not valid" in error(f"http://ada:{password}@127.0.0.1:1")
    assert "starts with http" in error("ada:s3cr/t@127.0.0.1:1")
    assert "--backend-store-uri" in error("postgresql://ada:s3cret@127.0.0.1:1/mlflow")
    assert "Epochal server" in error(server.url)
    assert "are for tables" in error("http://127.0.0.1:1", "--number-rows")
    assert "such as 500MB" in error("http://127.0.0.1:1", "--max-file-size", "1,5GB")
    for status, body, cause in [
        (302, {}, "redirects to"),
        (404, {}, "MLflow 2 or newer"),
        (200, "hi", "not an MLflow"),
    ]:
        with stand_in(lambda *_, reply=(status, body): reply) as (address, seen):
            assert cause in error(f"http://ada:s3cret@{address}") and len(seen) == 1
    assert "Check the address" in error(f"http://{address}")
