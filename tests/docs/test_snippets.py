"""Each page's Python and shell blocks, run in order. A page's test gives what they assume, and checks what they did."""

import json
import random
import re
import shutil

import pytest
import torch
from safetensors.numpy import load_file

import epochal
from epochal.protocol.settings import fill_command
from epochal_worker.recipes import classify
from tests.docs import manual
from tests.support import events
from tests.support.receiver import Receiver
from tests.support.rest import ok, unique
from tests.support.waiting import wait_for

# It stands in for a recipe, which spares loading torch.
_SCRIPT = "import epochal, numpy; epochal.init().save({'model': numpy.ones(2)}, 1, {'val/accuracy': 1})"
COMMAND = ["python", "-c", _SCRIPT]


@pytest.fixture
def state():
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0.001)}


def record(run_id, state):
    """Its best checkpoint is at step 2, and its latest at 3."""
    config, policy = {"lr": 0.001, "width": 64}, {"best": [{"metric": "val/acc", "mode": "max"}]}
    with epochal.init("digits", id=run_id, config=config, tags=["baseline"], policy=policy) as run:
        for step, accuracy in [(1, 0.5), (2, 0.875), (3, 0.75)]:
            run.log({"loss": 1 / step, "epoch": 5 * step}, step=step)
            run.save(state, step=step, metrics={"val/acc": accuracy})
    return run_id


@pytest.fixture
def baseline(reader, client, state):
    """The run that several pages speak of."""
    if not list(client.runs(filter='id == "baseline"')):
        record("baseline", state)
    reader.placeholders["RUN"] = lambda: "baseline"
    return client.run("baseline")


@pytest.fixture
def examples(reader):
    shutil.copytree(manual.ROOT / "examples", reader.folder / "examples")


def queued(client, output):
    """The jobs whose ids are among the printed lines."""
    waiting = {run.id: run for run in client.runs(filter='status == "queued"')}
    return [waiting[line].details() for line in output.splitlines() if line in waiting]


def test_readme(reader, client):
    [job] = queued(client, reader.follow("../README.md"))
    assert (job["config"]["lr"], job["policy"]["best"][0]["keep"]) == (0.003, 3)
    assert client.run(reader.names["run"].id).summary["loss"]["count"] == 100


def test_wandb(reader, client):
    assert reader.follow("reference/wandb.md") == "33 0.7\n"
    [run] = client.runs("ported")
    assert (run.results, run.summary["val/acc"]["last_step"]) == ({"val/acc": 0.7}, 32)


def test_tutorial(reader, client):
    def job():
        return next(iter(client.runs("tutorial", filter='name == "job"')))

    def process():
        wait_for(lambda: job().checkpoints() and "Process" in "".join(job().logs()), timeout=120)
        return re.search(r"Process (\d+)", "".join(job().logs()))[1]

    # The job's first attempt waits for its kill after its first save. The reader runs the block itself as the script.
    script = manual.block("tutorial.md", "epochal.init").replace("201", "31")
    (reader.folder / "train.py").write_text(script.replace("sleep(2)", "sleep(0 if restored else 600)"))
    reader.trains, reader.placeholders["RUN"] = True, lambda: job().id
    output = reader.follow("tutorial.md", {"201": "31", "sleep(2)": "sleep(0)", "PID": process})

    assert "starts at step 11" in output
    assert [attempt["cause"] for attempt in client.run(job().id).attempts()] == ["killed", None]
    undisturbed = client.run(reader.names["run"].id)
    for name in ("train/loss", "val/loss"):
        assert job().scalars(name).values.tolist() == pytest.approx(undisturbed.scalars(name).values.tolist(), rel=1e-3)
    loss = torch.nn.functional.cross_entropy(
        reader.names["best"](reader.names["val_points"]), reader.names["val_labels"]
    )
    assert loss.item() == pytest.approx(job().summary["val/loss"]["min"])


def test_guides_track(reader):
    assert "\n1.0\n100 a diagonal samples/" in reader.follow("guides/track.md")


def test_guides_resume(reader, client):
    reader.follow("guides/resume.md")
    loop = client.run("first")
    assert (loop.status, loop.summary["loss"]["count"], loop.details()["warnings"]) == ("finished", 500, [])
    assert [checkpoint.step for checkpoint in loop.checkpoints()][-2:] == [400, 500]


def test_guides_checkpoints(reader, client):
    reader.follow("guides/checkpoints.md")
    assert [checkpoint.step for checkpoint in client.run("keeper").checkpoints()] == [2, 4, 5]
    assert load_file("production/model.safetensors")["weight"].shape == (1, 4)


def test_guides_fork(reader, client, baseline):
    fork = client.run(reader.follow("guides/fork.md").split()[0])
    assert (fork.config["lr"], fork.scalars("loss").steps.tolist()) == (1e-4, [1, 2])
    assert (reader.names["config"]["lr"], reader.names["run"].id) == (1e-4, reader.names["fork"].id)


def test_guides_trace(reader):
    origins = reader.follow("guides/trace.md")
    assert all(word in origins for word in ("train-verse", "sonnets:v0", "collect"))


def test_guides_offline(reader, client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("EPOCHAL_MODE", "offline")
        with epochal.init("offline") as run:
            run.log({"loss": 1})
    assert run.id in reader.follow("guides/offline.md")
    assert client.run(run.id).status == "finished"


def test_guides_compare(reader, baseline):
    output = reader.follow("guides/compare.md")

    assert "baseline 0.875\n" in output
    assert all((reader.folder / name).stat().st_size for name in ("best/model.safetensors", "points.parquet"))
    assert "baseline" in (reader.folder / "runs.csv").read_text(encoding="utf-8")


def test_guides_import(reader, client):
    (folder := reader.folder / "lightning_logs/version_0").mkdir(parents=True)
    (folder / "events.out.tfevents.1").write_bytes(events.scalars("loss", range(3)))
    reader.follow("guides/import.md")

    [run] = client.runs("digits", filter='"imported" in tags')
    assert run.scalars("loss").values.tolist() == [0, 0.25, 0.5]


def test_guides_jobs(reader, client, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-secret-value")
    script = "import os, sys; os.mkdir('outputs'); open('outputs/model.pt', 'w').write(' '.join(sys.argv[1:]))"
    (reader.folder / "train.py").write_text(script)
    reader.trains, reader.placeholders["RUN"] = True, lambda: reader.printed[0].split()[0]
    reader.follow("guides/jobs.md", {"--gpus 1": ""})
    assert (reader.folder / "result/outputs/model.pt").read_text() == "--lr=3e-4 --epochs=10"


def test_guides_chain(reader, client):
    saving = "{'model': model}, 1, {'val/loss': 1}"
    script = "import epochal, torch; model = torch.nn.Linear(4, 1); [p.data.fill_(1) for p in model.parameters()]"
    (reader.folder / "train.py").write_text(f"{script}; epochal.init().save({saving})")
    (reader.folder / "evaluate.py").write_text(manual.block("guides/chain.md", "run.inputs"))
    reader.trains = True
    reader.follow("guides/chain.md")
    assert client.run(reader.printed[1].split()[0]).checkpoint().metrics == {"val/loss": 1, "test/loss": 25}


def test_guides_rerun(reader, client):
    (script := reader.folder / "train.py").write_text("raise SystemExit('broken')")

    def fixed():
        script.write_text("import sys; print(*sys.argv[1:])")
        return "--code ."

    reader.trains = True
    output = reader.follow("guides/rerun.md", {"--code .": fixed})
    assert "--lr=0.01\n" in output and "--lr=0.001\n" in output
    assert "broken" in (reader.folder / "before/train.py").read_text()
    large = client.find_run("large").details()
    assert (large["status"], large["job"]["priority"]) == ("cancelled", 10)


def test_guides_ddp(reader, client, examples):
    assert [job["job"]["gpus"] for job in queued(client, reader.follow("guides/ddp.md"))] == [2, 4]


def test_guides_nodes(reader, client, examples):
    """tests/examples/test_finetune.py runs these jobs."""
    training, scoring = queued(client, reader.follow("guides/nodes.md"))
    assert (training["job"]["nodes"], scoring["job"]["after"]) == (2, [training["id"]])


def test_reference_nodes(reader, client):
    assert [job["job"]["nodes"] for job in queued(client, reader.follow("reference/nodes.md"))] == [2]


def test_guides_sweep(reader, client):
    """test_data_blocks.py has the server check the file as it stands."""
    text = manual.block("guides/sweep.md", "halving:").replace("recipe: classify", f"command: {json.dumps(COMMAND)}")
    (reader.folder / "sweep.yaml").write_text(text.replace("trials: 8", "trials: 1"))
    sweep = client.sweep(reader.follow("guides/sweep.md").split()[0])
    assert (sweep.status, sweep.checkpoint().step) == ("finished", 1)


def test_guides_automate(reader):
    command = json.dumps(COMMAND).replace("'", "'\\''")  # For the shell's quotes.
    reader.follow("guides/automate.md", {'"recipe": "classify"': f'"command": {command}'})

    python, curl = reader.printed
    assert (python.split()[0], python.count("best:val/accuracy")) == ("finished", 2)
    assert load_file("best/model.safetensors")["0.weight"].shape == (256, 64)
    assert "best:val/accuracy" in curl
    assert [weights.tolist() for weights in load_file("model.safetensors").values()] == [[1, 1]]


@pytest.mark.exhaustive
def test_guides_lora(reader, client, examples):
    reader.trains = True
    reader.placeholders["RUN"] = lambda: next(run.id for run in client.runs("examples") if run.status == "finished")
    shorter = {"lora.r=16": "lora.r=16 train.steps=4 train.eval_every=4 train.batch_size=1", "steps=50": "steps=5"}
    output = reader.follow("guides/lora.md", shorter)

    assert "rank 16" in output
    assert [run.status for run in client.runs("examples", filter="config.lora.r == 16")] == ["finished"] * 2


def test_guides_recipe(reader, client):
    reader.follow("guides/recipe.md")
    reader.names["train"](reader.names["Config"](steps=3, lr=0.25))

    [run] = client.runs(filter="config.steps == 3 and config.lr == 0.25")
    assert run.scalars("loss").values.tolist() == [1 / 4, 1 / 16, 1 / 64]


def test_guides_team(reader, server):
    reader.follow("guides/team.md")
    scopes = {token["user"]: set(token["scopes"]) for token in ok(server.api.get("/tokens"))["items"]}
    roles = {member["user"]: member["role"] for member in ok(server.api.get("/projects/speech/members"))["items"]}
    assert (scopes["gpu-1"], roles["maya"]) == ({"work"}, "member")


def test_guides_alerts(reader, server):
    def webhooks():
        return {hook["name"]: hook["id"] for hook in ok(server.api.get("/webhooks"))["items"]}

    with Receiver() as receiver:
        reader.typed, reader.placeholders["ID"] = receiver.url, lambda: webhooks()["team"]
        try:
            secret = reader.follow("guides/alerts.md").split()[0]
        finally:
            for hook in webhooks().values():
                ok(server.api.delete(f"/webhooks/{hook}"))

    [request] = [request for request in receiver.received if request.alert["run"] is None]
    reader.follow("reference/alerts.md")
    assert reader.names["is_genuine"](secret, request.headers, request.body)
    assert not reader.names["is_genuine"](secret, request.headers, request.body + b" ")


def test_guides_backup(reader, baseline):
    swaps = {"/mnt/backups": reader.folder / "backups", "/srv": reader.folder}
    (reader.folder / "kept-key").write_text(reader.shell("epochal key export"))
    assert "no problems" in reader.follow("guides/backup.md", swaps)


def test_reference_access(reader, server):
    def tokens():
        return {token["name"]: token for token in ok(server.api.get("/tokens"))["items"]}

    ok(server.api.post("/tokens", json={"user": (name := unique("ann")), "scopes": ["read"], "projects": ["other"]}))
    reader.placeholders |= {"ID": lambda: tokens()["ci"]["id"], "DIR": lambda: str(server.data)}
    ok(server.api.put("/projects/digits/members/admin", json={"role": "admin"}))
    recovered = reader.follow("reference/access.md", {"ann": name}).split()[-1]

    assert "ci" not in tokens()
    with server.http(recovered) as api:
        assert "admin" in ok(api.get("/auth/me"))["scopes"]


def test_reference_people(reader, server):
    name = unique("ann")
    ok(server.api.post("/tokens", json={"user": name, "scopes": ["read"], "projects": ["other"]}))
    ok(server.api.put("/projects/digits/members/admin", json={"role": "admin"}))
    assert f"('{name}', 'member')" in reader.follow("reference/people.md", {"ann": name})


def test_reference_keys(reader):
    printed = reader.follow("reference/keys.md")
    assert printed.startswith("epk_")
    assert "is no longer used, and may go" in printed


def test_reference_compatibility(reader):
    reader.follow("reference/compatibility.md", {".venv/bin/python": "python"})


def test_reference_configuration(reader, client, state):
    reader.names["optimizer"] = state["optimizer"]
    jobs = queued(client, reader.follow("reference/configuration.md"))
    commands = [fill_command(job["job"]["command"], job["config"])[2:] for job in jobs]
    assert commands == [["lora.r=16"], ["--lr=0.0003", "--epochs=10"], []]
    reader.names["main"]({"width": 4})
    assert [run.summary["loss"]["last"] for run in client.runs("digits", filter="config.width == 4")] == [0.25]


def test_reference_distributed(reader, client, state):
    reader.names |= {"rank": 0, "state": {"model": state["model"]}, "shuffler": random.Random(), "step": 7}
    reader.follow("reference/distributed.md")
    reader.names["run"].flush()

    [checkpoint] = client.run(reader.names["run"].id).checkpoints()
    checkpoint.load(loaded := {"shuffler": random.Random()})
    assert (checkpoint.step, loaded["shuffler"].random()) == (7, reader.names["shuffler"].random())


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_reference_integrations(reader, state):
    import torch.distributed.checkpoint as dcp

    reader.names |= {"epochal": epochal, "dcp": dcp, "state": state["model"].state_dict(), "step": 7}
    opened = f"run = epochal.init(project={unique()!r})\nif run.restore_files"
    reader.follow("reference/integrations.md", {'"rl"': repr(unique()), "if run.restore_files": opened})
    assert epochal.Client().run(reader.names["tracking"].run.id).checkpoint("best").step in (100, 200)
    with reader.names["run"] as run:
        assert run.restore_files(reader.folder / "again").step == 7
    assert (reader.folder / "again/.metadata").exists()


def test_reference_search(reader):
    with epochal.init(project=(project := unique())) as run:
        run.log({"loss": 0.625})
    assert "0.625" in reader.follow("reference/search.md", {'"default"': repr(project)})


def test_reference_examples(reader, client, examples):
    [job] = queued(client, reader.follow("reference/examples.md"))
    assert (job["job"]["command"], job["config"]) == (["python", "convlstm.py"], {"epochs": 30})


def test_reference_policies(reader, client, state, monkeypatch):
    run = client.run(record(unique(), state))  # Another page's fork keeps the best of `baseline`.
    monkeypatch.setenv("RUN", run.id)
    dry_run = json.loads(reader.follow("reference/policies.md"))

    assert [checkpoint["step"] for checkpoint in dry_run["pruned"]] == [2]
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [2, 3]


def test_reference_recipes(reader, client):
    classify.train(classify.Config(epochs=1))
    [run] = client.runs("default", filter="config.epochs == 1")
    reader.shell(f"epochal download {run.id} -o out")
    output = reader.follow("reference/recipes.md")

    assert f"tensor({run.summary['test/accuracy']['last']:.4f})" in output
    assert "target_updates" in output
    assert [job["job"]["recipe"] for job in queued(client, output)] == ["classify", "dqn", "ppo"]


def test_reference_rest(reader, baseline):
    assert baseline.id in [run["id"] for run in json.loads(reader.follow("reference/rest.md"))["items"]]


def test_reference_scalars(reader, baseline):
    chart = json.loads(reader.follow("reference/scalars.md", {'["a", "b"]': '["baseline"]'}))
    assert chart["series"][0]["x"] == [10, 15]


def test_reference_sweeps(reader):
    """The server checks it as it stands. Then it runs with a script for the recipe."""
    page, waiting = "reference/sweeps.md", 'sweep.wait().checkpoint().download("best/")'
    reader.follow(page, {"trials=40": "trials=40, queue='unserved'", waiting: "sweep.cancel()"})

    reader.follow(page, {'"classify"': f"command={COMMAND}", "trials=40": "trials=1"})
    assert (reader.folder / "best/model.safetensors").exists()


def test_reference_training(reader, state):
    reader.names["model"] = state["model"]
    reader.follow("reference/training.md")
    assert sorted(group["initial_lr"] for group in reader.names["optimizer"].param_groups) == [0.01, 0.02]


def test_reference_artifacts(reader):
    assert "0 good,1" in reader.follow("reference/artifacts.md")


def test_reference_media(reader):
    assert "200 3 bird" in reader.follow("reference/media.md")


def _has_snippets_but_no_test(page):
    has_snippets = any(block.language in manual.RUNNABLE for block in manual.blocks(page))
    name = page.removeprefix("../").removesuffix(".md").replace("/", "_").lower()
    return has_snippets and f"test_{name}" not in globals()


@pytest.mark.parametrize("page", [page for page in manual.PAGES if _has_snippets_but_no_test(page)])
def test_a_page_that_assumes_nothing(reader, page):
    reader.follow(page)
    assert reader.printed


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("epochal serve --prot 1", "No such option"),
        ("epochal submit classify lrr=1", "Did you mean 'lr'"),
        ('curl "$EPOCHAL_URL/api/v1/runs"', "401"),
        ("epochal backup /mnt/backups", "outside the test"),
        ("frobnicate", "add it to NOT_RUN"),
    ],
)
def test_a_wrong_line_fails(reader, line, complaint):
    with pytest.raises(Exception, match=complaint):
        reader.shell(line)


def test_lineage(reader, client):
    printed = reader.follow("reference/lineage.md")
    assert all(word in printed for word in ("train-poet", "words:v0", "prepare", "evaluate"))
    assert [(model["alias"], model["protected"]) for model in client.models("poems")] == [("production", True)]
