"""What a job writes into its folder is never deleted unless it is stored."""

import json
import re
import signal
import subprocess

import pytest

import epochal
from tests.support import rest
from tests.support.processes import EPOCHAL
from tests.support.proxy import Fault, always
from tests.support.waiting import wait_for
from tests.worker.jobs import WAIT_FOR_GO, causes, ended, output, wait_until

OWN_CHECKPOINT = f"""
epoch=$(cat last.ckpt 2>/dev/null || echo 0); echo "starts at $((epoch + 1))"
[ $epoch = 12 ] && exec ./tool
mkdir -p epochs; echo 12 > epochs/12.ckpt; ln -s "$PWD/epochs/12.ckpt" last.ckpt
printf '#!/bin/sh\\nstat -c %%Y old' > tool; chmod +x tool; touch -d @1000000000 old
{WAIT_FOR_GO}
"""


def paths(run):
    return [file["path"] for file in run.wait(120).files()]


@pytest.fixture
def cli(server, tmp_path):
    def run(*arguments, status=0):
        environment = server.client_environment(tmp_path / "home")
        done = subprocess.run([*EPOCHAL, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr * bool(status)

    return run


def test_what_it_made_or_changed_comes_back(jobs, cli, server, tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    for name, text in {"same.py": "1", "changed.txt": "1", ".gitignore": "outputs/"}.items():
        (code / name).write_text(text)
    run = jobs.shell(
        "mkdir -p outputs .cache venv __pycache__; echo weights > 'outputs/modèle 1.pt'; printf 2 > changed.txt;"
        " touch empty .env key.pem .cache/a venv/pyvenv.cfg venv/b __pycache__/c.pyc; mkfifo pipe;"
        " ln -s /etc/passwd away; ln -s 'outputs/modèle 1.pt' best.pt; exit 3",
        code=code,
    )
    assert paths(run) == ["away", "best.pt", "changed.txt", "empty", "outputs/modèle 1.pt"]
    assert [file["size"] for file in json.loads(cli("files", run.id, "--json"))] == [0, 0, 1, 0, 8]
    cli("files", run.id, "-o", "got")
    assert sorted(path.name for path in (tmp_path / "got").iterdir()) == ["best.pt", "changed.txt", "empty", "outputs"]
    assert (tmp_path / "got/best.pt").read_text() == "weights\n"
    assert server.api.get(f"/runs/{run.id}/files/best.pt").text == "weights\n"
    rest.refused(server.api.get(f"/runs/{run.id}/files/away"), 404, "link")
    assert [path.name for path in run.download_files(tmp_path / "some", "*.txt").iterdir()] == ["changed.txt"]

    cli("files", run.id, "--delete")
    assert "no files" in cli("files", run.id, "-o", "got", status=1)
    wait_for(lambda: not rest.on_disk(server, b"weights\n"), "the blob to go")


@pytest.mark.parametrize(("outputs", "kept"), [("none", []), (["*.pt", "logs"], ["a/b.pt", "logs/c"])])
def test_globs_say_what_to_keep(jobs, outputs, kept):
    assert paths(jobs.shell("mkdir a logs; touch a/b.pt a/d logs/c", outputs=outputs)) == kept


def test_a_glob_outside_the_folder_is_refused(jobs):
    with pytest.raises(epochal.UsageError, match="outside"):
        jobs.shell("true", outputs="/data/*.pt")


def test_checkpoints_are_left_out_and_logged_files_are_listed(jobs):
    run = jobs.python("""
        import epochal, pathlib
        run = epochal.init(config={"hf_token": "not-for-others"})
        for step, name in enumerate(["saved.pt", "rewritten.pt"]):
            pathlib.Path(name).write_text(name)
            run.save_files(name, step)
        pathlib.Path("rewritten.pt").write_text("newer than its checkpoint")
        pathlib.Path("config.yaml").write_text("hf_token: not-for-others")
        print("token", run.config["hf_token"])
        run.log_file("report.txt", "saved.pt")
    """)
    assert paths(run) == ["config.yaml", "rewritten.pt", "report.txt"]
    assert (run.download_files(jobs.shared) / "config.yaml").read_text().startswith("hf_token: ***")
    assert "token ***" in output(run)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_script_that_resumes_by_itself_goes_on(own, start_worker, stop):
    worker = start_worker()
    run = own.shell(OWN_CHECKPOINT)
    own.wait_for_file()
    wait_for(lambda: list(run.logs()), "its first line")
    worker.popen.send_signal(stop)
    worker.wait()
    start_worker(name="first" if stop == signal.SIGKILL else "second")
    assert output(run).split() == ["starts", "at", "1", "starts", "at", "13", "1000000000"]
    assert paths(run) == ["epochs/12.ckpt", "last.ckpt", "old", "tool"]


def test_past_the_bound_nothing_is_uploaded_or_deleted(own, start_worker):
    worker = start_worker()
    run = own.shell("truncate -s 11G huge; touch small")
    assert (ended(run), run.files()) == (("finished", None), [])
    (warning,) = run.details()["warnings"]
    folder = worker.folder / "kept" / f"{run.id}-1" / "code"
    assert f"{run.details()['host']} in {folder}" in warning
    ended(own.shell("truncate -s 11G huge; false", outputs="none"))
    wait_for(lambda: len(list(folder.parents[1].iterdir())) == 2, "both folders to be kept")
    assert (folder / "huge").exists()


def test_the_next_job_runs_while_outputs_are_stored(own, start_worker, proxy):
    start_worker("--slots", "1", EPOCHAL_URL=proxy.url)
    proxy.rule = always(Fault.DROP_REQUEST, "PUT", "/blobs/")
    first, second = own.shell(f"echo {own.queue} > model.pt"), own.shell("true")
    assert (ended(second), first.status) == (("finished", None), "running")
    proxy.rule = None
    assert paths(first) == ["model.pt"]


def test_a_revoked_worker_stops_its_jobs_and_stores_what_they_wrote_later(server, own, start_worker):
    tokens = [rest.ok(server.api.post("/tokens", json={"user": own.queue, "scopes": ["work"]})) for _ in range(2)]
    worker = start_worker(EPOCHAL_TOKEN=tokens[0]["token"])
    run = own.shell(f"[ -e model.pt ] || {{ touch model.pt; {WAIT_FOR_GO}; }}")
    own.wait_for_file()
    wait_until(run, "running")
    rest.ok(server.api.delete(f"/tokens/{tokens[0]['id']}"))
    worker.wait_for_output("next starts")
    worker.stop()
    start_worker(EPOCHAL_TOKEN=tokens[1]["token"])
    assert (paths(run), causes(run)) == (["model.pt"], ["worker_stopped", None])


def test_a_link_out_of_the_submitted_folder_brings_its_code_along(jobs, tmp_path):
    (tmp_path / "common").mkdir()
    (tmp_path / "common/util.py").write_text("print('shared')")
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/common").symlink_to("../common")
    assert output(jobs.python("import common.util", code=tmp_path / "experiment")) == "shared\n"
    (tmp_path / "experiment/gone").symlink_to("../gone")
    with pytest.raises(epochal.UsageError, match=r"gone.*missing"):
        jobs.shell("true", code=tmp_path / "experiment")


def test_a_saved_file_is_kept_if_the_script_resumes_from_it_moves_it_or_links_to_it(jobs):
    script = """
        import os, sys, epochal, pathlib
        run = epochal.init(policy={"last": 1})
        if run.attempt == 2:
            sys.exit(print(*sorted(os.listdir())))
        for step in range(4):
            pathlib.Path(f"epoch{step}.pt").write_text(str(step))
            run.save_files(f"epoch{step}.pt", step)
        os.rename("epoch0.pt", "final.pt")
        os.symlink("epoch1.pt", "chosen.pt")
        sys.exit(1)
    """
    assert output(jobs.python(script, retries=1)).split() == ["chosen.pt", "epoch1.pt", "epoch3.pt", "final.pt"]


def test_secrets_leave_the_outputs_and_come_back_for_the_next_attempt(own, start_worker):
    worker = start_worker()
    script = f'[ -e args ] && exec [ "$(cat args)" = "$KEY secretary" ]; echo "$KEY secretary" > args; {WAIT_FOR_GO}'
    run = own.shell(script, secrets={"KEY": "s3cr3t-value"}, env={"DB_PASSWORD": "secret"})
    own.wait_for_file()
    worker.kill()
    run.cancel()
    worker.start()
    wait_for(run.files, "its outputs")
    assert re.fullmatch(r"\*\*\*\w{8}\*\*\* secretary\n", (run.download_files(own.shared) / "args").read_text())
    assert ended(run.wait(60).resume(secrets={"KEY": "changed-s3cr3t"})) == ("finished", None)


def test_a_named_cache_is_kept_and_a_link_may_replace_a_folder_of_the_code(jobs, tmp_path):
    assert paths(jobs.shell("mkdir .cache; touch .cache/model.pt", outputs=".cache")) == [".cache/model.pt"]
    (tmp_path / "code/out").mkdir(parents=True)
    (tmp_path / "code/out/note").touch()
    script = "[ -L out ] || { rm -r out; ln -s elsewhere out; false; }"
    assert ended(jobs.shell(script, code=tmp_path / "code", retries=1)) == ("finished", None)
