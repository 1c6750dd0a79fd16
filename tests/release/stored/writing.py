"""Uses today's Epochal as a small team would, and leaves what it stored in a folder.

    data/  backup/  home/  worker/  trainers/  expected.json

To store something new, add a function to `_SECTIONS`. It notes its runs with `team.notes`, and what any other GET must
give in `team.replies`. Store nothing that depends on the date on which it is read.
"""

import json
import math
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import epochal
from epochal.protocol import RELEASE
from tests.release.stored import trainers, training
from tests.release.stored.notes import RunNotes
from tests.support import rest
from tests.support.processes import EPOCHAL, Server, Worker
from tests.support.receiver import Receiver
from tests.support.rest import ok
from tests.support.waiting import wait_for

_CENTURIES = 1e10
_POLICY = {"last": 1, "best": [{"metric": "val/acc", "mode": "max", "keep": 1}]}
_JOB = """import os, sys, time
import epochal

with epochal.init() as run:
    print("x is", run.config["x"])
    run.log({"score": run.config["x"] / 4}, step=1)
    if run.config.get("wait"):
        run.flush()
        sys.stderr = open(os.devnull, "w")  # The warning of an outage names a folder.
        while not os.path.exists("go"):
            time.sleep(0.05)
        run.log({"score": 2}, step=2)
sys.exit(run.config.get("exit", 0))
"""


class Team:
    def __init__(self, folder, server, worker, receiver, client):
        self.folder, self.server, self.api, self.receiver, self.client = folder, server, server.api, receiver, client
        self.worker = worker
        self.scratch = folder / "scratch"
        self.code = self.scratch / "code"
        self.code.mkdir(parents=True)
        (self.code / "job.py").write_text(_JOB)
        self.runs, self.spooled, self.unreported, self.replies = {}, {}, {}, {}
        self.expected = {"release": RELEASE, "admin_token": server.token, "replies": self.replies}

    def notes(self, id, project="digits", **fields):
        self.runs[id] = RunNotes(id=id, project=project, **fields)
        return self.runs[id]

    def count(self, table):
        with closing(sqlite3.connect(self.server.data / "epochal.db")) as database:
            return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def webhook(team):
    body = {"name": "chat", "project": "digits", "events": ["run.ended"], "stall_seconds": 900}
    made = ok(team.api.post("/webhooks", json={"url": team.receiver.url, **body}))
    team.expected["webhook"] = {"id": made["id"], "secret": made["secret"]}
    team.replies["/api/v1/webhooks"] = {"items": [{"id": made["id"], **body}]}


def tokens(team):
    limited = rest.new_token(team.api, "ada", "read", "log", projects=["digits"])
    expired = rest.new_token(team.api, "eve", "read", expires_in=0.001)
    revoked = ok(team.api.post("/tokens", json={"user": "bob", "scopes": ["read"]}))
    ok(team.api.delete(f"/tokens/{revoked['id']}"))
    identity = {"user": "ada", "scopes": ["log", "read"], "projects": ["digits"]}
    team.expected["tokens"] = {"valid": {limited: identity}, "revoked": [revoked["token"]], "expired": [expired]}
    _command("login", team.server.url, EPOCHAL_TOKEN=limited)
    team.expected["login"] = {"url": team.server.url, "token": limited}


def resumed_run(team):
    """Its first attempt goes on past its last checkpoint, and its second takes those steps again."""
    config = {"lr": 0.01, "drop rate": 0.1, "net": {"hidden": [4], "name": "größe"}, "seed": 2**40, "aug": None}
    labels = {"name": "Baseline ✓", "config": config, "tags": ["baseline", "v1"], "group": "first"}
    notes, state = team.notes("baseline", status="finished", attempt=2, policy=_POLICY, **labels), training.new_state()
    scores = {10: 0.5, 20: 0.6, 30: 0.9, 40: 0.7, 50: 0.8, 60: 0.85}

    def train(steps):
        for step in steps:
            notes.log({"loss": training.train(state)}, step)
            if step in scores:
                notes.save(state, step, {"val/acc": scores[step]})

    with epochal.init(project="digits", id="baseline", policy=_POLICY, **labels) as notes.run:
        notes.print("Training\tbegins: é \0 <b>")
        notes.log_media(team.scratch, 0)
        train(range(1, 11))
        notes.run.flush()
        team.client.run("baseline").checkpoint(10).pin()
        train(range(11, 48))
    with epochal.init(project="digits", id="baseline", resume="must", policy=_POLICY, **labels) as notes.run:
        notes.rewind(notes.run.restore(state).step)
        notes.print("Resumed")
        train(range(41, 51))
        notes.run.flush()
        for step in (10, 50):
            team.client.run("baseline").checkpoint(step).alias("production")
        train(range(51, 61))
    notes.keep_only({10: ["pinned"], 30: ["best:val/acc"], 50: ["alias:production"], 60: ["last"]})
    with epochal.attach("baseline") as notes.run:
        notes.log({"test/acc": 0.875}, 70)
    edits = {"notes": "The one to beat.", "color": 3}
    ok(team.api.patch("/runs/baseline", json=edits))
    notes.entry["fields"] |= edits
    team.expected["restorable"] = ["baseline"]
    attempt = {"outcome": "finished", "host": "gpu-1", "environment": {"git": {"diff": "+lr = 0.01\n"}}}
    wanted = "config.net.name == 'größe' and 'v1' in tags and max('val/acc') > 0.89 and config.lr > 0.005"
    team.replies |= {
        "/api/v1/runs/baseline/attempts": {"items": [attempt | {"number": 1}, attempt | {"restored_step": 40}]},
        "/api/v1/runs/baseline/checkpoints/best": {"step": 30},
        "/api/v1/projects/digits/checkpoints/@production": {"run": "baseline", "step": 50},
        "/api/v1/projects/digits/aliases/production/moves": {"items": [{"step": 10}, {"step": 50}]},
        f"/api/v1/runs?filter={wanted}": {"items": [{"id": "baseline"}]},
    }


def fork(team):
    id = team.client.run("baseline").fork("best", name="slower", config={"lr": 0.001}).id
    source = {"run": "baseline", "step": 30}
    fields = {"id": id, "name": "slower", "status": "finished", "config": {"lr": 0.001}, "forked_from": source}
    notes = team.runs[id] = team.runs["baseline"].branch(30, project="digits", **fields)
    notes.entry["media"] = team.runs["baseline"].entry["media"]
    with epochal.init(project="digits", id=id, resume="must") as notes.run:
        notes.run.restore(state := training.new_state())
        notes.log({"loss": training.train(state)}, 31)
        notes.save(state, 31, {"val/acc": 0.25})


def files_and_odd_values(team):
    notes = team.notes("odd", "exports", status="finished")
    odd = [math.nan, math.inf, -math.inf, -0.0, 5e-324, 1.7976931348623157e308, 0.1]
    with epochal.init(project="exports", id="odd") as notes.run:
        ok(team.api.put("/projects/exports/policy", json={"every": 1000}))
        team.replies["/api/v1/projects/exports"] = {"policy": {"every": 1000}}
        for step, value in enumerate(odd):
            notes.log({"odd/värde": value}, step)
        for step, value in [(2**53 - 1, 1), (-5, 2), (7, 3), (7, 4)]:
            notes.log({"steps": value}, step)
        for step in range(9000):
            notes.log({"long": 1e6 if step == 4321 else step % 97 / 8}, step)
        shared = random.randbytes(300)
        for step in (1, 2, 3):
            files = {"weights/part 1.bin": shared, "step.txt": str(step).encode(), "empty": b""}
            notes.save_files(team.scratch / "export", files, step, {"bleu": step / 4})
    notes.keep_only({1: ["every"], 3: ["last"]})


def jobs(team):
    command, code = ["python", "job.py"], team.code
    search = {"metric": "score", "mode": "max", "method": "grid", "command": command, "code": code, "project": "jobs"}
    failed = team.client.submit(command=command, code=code, project="jobs", config={"x": 1, "exit": 3})
    sweep = team.client.submit_sweep(parameters={"x": [1, 3]}, name="done", **search)
    failed.wait(120), sweep.wait(120)
    ran = [(failed.id, 1, {"status": "failed", "exit_code": 3})]
    ran += [(trial["run"], x, {"status": "finished"}) for trial, x in zip(sweep.trials(), (1, 3), strict=True)]
    for id, x, fields in ran:
        notes = team.notes(id, "jobs", config={"x": x}, host="gpu-1", job={"command": command}, **fields)
        notes.note_points("score", [1], [x / 4])
        notes.entry |= {"console": [f"x is {x}\n"], "began": team.runs["baseline"].entry["began"]}
    trials = [{"status": "finished", "parameters": {"x": x}, "score": x / 4} for x in (1, 3)]
    team.replies[f"/api/v1/sweeps/{sweep.id}"] = {"name": "done", "status": "finished", "trials": trials}
    team.replies["/api/v1/workers"] = {"items": [{"name": "gpu-1", "slots": 2}]}

    spec = {"env": {"DATA": "digits"}, "gpus": 1, "queue": "later", "priority": 5, "retries": 2, "timeout": 600}
    secrets = {"HUB_KEY": "not-a-real-key"}
    queued = team.client.submit(command=command, code=code, project="jobs", config={"x": 2}, secrets=secrets, **spec)
    team.notes(queued.id, "jobs", status="queued", config={"x": 2}, job=spec | {"secrets": list(secrets)})
    sweep = team.client.submit_sweep(parameters={"x": [5, 6]}, parallel=1, queue="sweep", secrets=secrets, **search)
    team.notes(wait_for(sweep.trials)[0]["run"], "jobs", status="queued", config={"x": 5})
    team.replies[f"/api/v1/sweeps/{sweep.id}"] = {
        "status": "running",
        "total": 2,
        "parameters": {"x": {"values": [5, 6]}},
    }
    waiting = {"secrets": secrets, "code": {"job.py": _JOB}}
    team.expected["queues"] = {
        "later": [waiting | {"config": {"x": 2}}],
        "sweep": [waiting | {"config": {"x": x}} for x in (5, 6)],
    }


def view(team):
    body = {"name": "Good ones", "query": "filter=config.lr+%3C+0.1&sort=-created"}
    ok(team.api.post("/projects/digits/views", json=body))
    team.replies["/api/v1/projects/digits/views"] = {"items": [body]}


def trash(team):
    team.expected["trash"] = {}
    for id, project in (("mistake", "digits"), ("old", "retired")):
        notes = RunNotes(id=id, project=project, status="finished")
        with epochal.init(project=project, id=id) as notes.run:
            notes.log({"loss": 2.5}, 1)
            notes.save_files(team.scratch / id, {"model.bin": id.encode()}, 1, {})
        team.expected["trash"][id] = notes.entry
    team.client.delete_run("mistake")
    team.client.delete_project("retired")
    team.expected["undelete"] = ["/runs/mistake/undelete", "/projects/retired/undelete"]


def mlflow(team):
    """By the requests that MLflow's client makes."""
    prefix = "/api/2.0/mlflow"

    def call(path, **body):
        return ok(team.api.post(f"{team.server.url}{prefix}/{path}", json=body))

    named = {"name": "/teams/vision", "tags": [{"key": "goal", "value": "speed"}]}
    experiment = call("experiments/create", **named)["experiment_id"]
    info = {"experiment_id": experiment, "run_name": "tuned", "user_id": "ada", "start_time": 1_700_000_000_000}
    id = call("runs/create", **info)["run"]["info"]["run_id"]
    metrics = [
        {"key": "rmse", "value": 1 / step, "step": step, "timestamp": 1_700_000_000_250 + step * 1000}
        for step in (1, 2)
    ]
    params = [{"key": "alpha", "value": "0.50"}, {"key": "solver", "value": "lbfgs"}]
    call("runs/log-batch", run_id=id, metrics=metrics, params=params, tags=[{"key": "stage", "value": "dev"}])
    model = {"source_run_id": id, "name": "ridge", "tags": [{"key": "owner", "value": "ada"}]}
    model_id = call("logged-models", params=params, **model)["model"]["info"]["model_id"]
    outputs = [{"model_id": model_id, "step": 2}]
    call("runs/outputs", run_id=id, models=outputs)
    artifact, content = f"{prefix}-artifacts/artifacts/{experiment}/{id}/artifacts/report/r.json", b'{"r2": 0.5}'
    ok(team.api.put(team.server.url + artifact, content=content))
    ending = {"status": "FINISHED", "end_time": 1_700_000_009_000}
    call("runs/update", run_id=id, **ending)

    notes = team.notes(id, "teams-vision", name="tuned", status="finished")
    notes.note_points("rmse", [1, 2], [1, 0.5], [1_700_000_001.25, 1_700_000_002.25])
    notes.entry["media"] = [{"name": "report/r.json", "kind": "file", "bytes": content.hex()}]
    tags = [{"key": "mlflow.runName", "value": "tuned"}, {"key": "stage", "value": "dev"}]
    run = {"info": info | ending, "data": {"params": params, "tags": tags}, "outputs": {"model_outputs": outputs}}
    team.replies |= {
        f"{prefix}/experiments/get?experiment_id={experiment}": {"experiment": named},
        f"{prefix}/runs/get?run_id={id}": {"run": run},
        f"{prefix}/metrics/get-history?run_id={id}&metric_key=rmse": {"metrics": metrics},
        f"{prefix}/logged-models/{model_id}": {"model": {"info": model, "data": {"params": params}}},
        artifact: json.loads(content),
    }


_SECTIONS = [webhook, tokens, resumed_run, fork, files_and_odd_values, jobs, view, trash, mlflow]


def _crash(team):
    """Kills the server under live runs, which leave points in the journal, a spool, and a job's unreported end."""
    job = _start_waiting_job(team)
    notes, state = team.notes("cut-off", status="running"), training.new_state()
    notes.run = epochal.init(project="digits", id="cut-off")
    notes.log({"loss": training.train(state)}, 1)
    notes.run.flush()

    by_rest, live = team.notes("by-rest", "live", status="running"), rest.Run.start(team.api, "live", id="by-rest")
    files = {"model.bin": [b"sent", b"not sent"]}
    declared = ok(live.declare(4, files, key="half"))
    rest.upload(team.api, "live", [rest.sha256(b"sent")], files.values())
    team.expected["half_uploaded"] = {"run": live.id, "id": declared["id"], "rest": "not sent", "whole": "sentnot sent"}
    wait_for(lambda: team.count("watches") and not team.count("status_changes"), "the watcher")
    wait_for(lambda: not team.count("deliveries WHERE state = 'pending'"), "the alerts to go")

    def post(steps, values):
        times = [1_700_000_000.25 + step for step in steps]
        ok(
            team.api.post(
                f"{live.path}/scalars",
                json={"attempt": 1, "series": {"loss": {"steps": steps, "values": values, "times": times}}},
            )
        )
        by_rest.note_points("loss", steps, values, times)

    post([1, 2], [0.5, 0.25])
    wait_for(lambda: not team.count("journal"), "the compactor")  # It now leaves this run alone for a second.
    post([3, 4, 5], [0.125, "NaN", "-Infinity"])
    team.server.kill()

    later = team.spooled["cut-off"] = notes.branch(1, id="cut-off", status="finished", attempt=1)
    later.run = notes.run
    later.print("The server is away")
    later.log({"loss": training.train(state)}, 2)
    later.save(state, 2, {"val/acc": 0.5})
    with patch.dict(os.environ, EPOCHAL_EXIT_TIMEOUT="0.2"):
        later.run.finish()
    _end_unreported(team, job)


def _start_waiting_job(team):
    config, env = {"x": 4, "wait": True}, {"EPOCHAL_EXIT_TIMEOUT": "0.2"}
    job = team.client.submit(command=["python", "job.py"], code=team.code, project="jobs", config=config, env=env)
    team.notes(job.id, "jobs", status="running").note_points("score", [1], [1])
    wait_for(lambda: job.summary, "the job's first point")
    return job.id


def _end_unreported(team, id):
    notes = team.unreported[id] = team.runs[id].branch(1, id=id, status="finished", attempt=1)
    notes.note_points("score", [2], [2])
    [folder] = (team.worker.folder / "jobs").iterdir()
    (folder / "code/go").touch()
    wait_for((folder / "outcome.json").exists, "the job to end")
    team.worker.kill()


def _offline(team):
    labels = {"project": "offline", "id": "laptop", "config": {"lr": 0.01}, "tags": ["train"]}
    notes = team.spooled["laptop"] = RunNotes(status="finished", attempt=2, policy=_POLICY, **labels)
    state = training.new_state()
    with patch.dict(os.environ, EPOCHAL_MODE="offline"):
        with epochal.init(policy=_POLICY, **labels) as notes.run:
            notes.print("No network")
            notes.log_media(team.scratch, 1)
            notes.save_files(team.scratch / "laptop", {"model.onnx": b"onnx"}, 1, {"val/acc": 0.75})
            notes.log({"loss": training.train(state), "gradient": math.nan}, 2)
            notes.save(state, 2, {"val/acc": 0.5})
            notes.log({"loss": training.train(state)}, 3)
        with epochal.init(policy=_POLICY, resume="must", **labels) as notes.run:
            notes.rewind(notes.run.restore(state).step)
            notes.log({"loss": training.train(state)}, 3)
            notes.save(state, 3, {"val/acc": 0.25})
    notes.keep_only({1: ["best:val/acc"], 3: ["last"]})
    team.expected["restorable_offline"] = ["laptop"]


def _command(*arguments, **env):
    subprocess.run([*EPOCHAL, *map(str, arguments)], env=os.environ | env, check=True, stdout=subprocess.DEVNULL)


def write(folder):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    # A declaration's expiry is stored with it. No test waits for a lease.
    settings = {"EPOCHAL_DECLARATION_SECONDS": _CENTURIES, "EPOCHAL_LEASE_SECONDS": 600, "EPOCHAL_ALERT_SECONDS": 0.2}
    settings |= {"EPOCHAL_ALERT_QUIET_SECONDS": 0.2}
    with ExitStack() as stack:
        receiver, server = stack.enter_context(Receiver()), stack.enter_context(Server(folder, **settings))
        os.environ.update(server.client_environment(folder / "home"))
        worker = stack.enter_context(Worker(server, folder / "worker", "--slots", 2))
        team = Team(folder, server, worker, receiver, stack.enter_context(epochal.Client()))
        for section in _SECTIONS:
            section(team)
        _crash(team)
    _offline(team)
    _command("backup", folder / "backup", "--data", server.data)
    trainers.write(folder / "trainers")

    for key, runs in (("runs", team.runs), ("spooled", team.spooled), ("unreported", team.unreported)):
        team.expected[key] = {id: notes.entry for id, notes in runs.items()}
    (folder / "expected.json").write_text(json.dumps(team.expected | {"ended": time.time()}, allow_nan=False))
    shutil.rmtree(team.scratch)
    for path in (server.log, worker.log, worker.folder / "recipes.json"):
        path.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
