"""Inputs on a real worker."""

from collections import Counter

from tests.support.proxy import Fault
from tests.worker.jobs import TRAINING, ended, output

EVALUATION = """
import os, numpy, epochal

run = epochal.init()
print(sorted(os.listdir("in/model")), os.path.samefile(run.inputs["in/model"].path, "in/model"))
os.chdir("/")
state = {"weight": numpy.zeros(1)}
run.inputs["in/model"].load(state)
epochal.Client().inputs["in/model"].score({"test": state["weight"][0]})
try:
    epochal.attach("train")
except epochal.AuthError:
    epochal.Client().run("train").checkpoint("latest").score({"again": 1})
(run.inputs["in/model"].path / "report.txt").write_text("fine")
"""


def test_an_evaluation_that_was_queued_beforehand_scores_its_input(jobs, tmp_path):
    train = jobs.python(TRAINING, name="train")
    script = EVALUATION.replace('"train"', repr(train.id))
    evaluation = jobs.python(script, after=[train.id], inputs={"in/model": "train:latest"})
    jobs.go()
    assert ended(evaluation) == ("finished", None), output(evaluation)
    checkpoint = train.checkpoint("latest")
    assert checkpoint.metrics == {"test": 21, "again": 1}
    downloaded = sorted(path.name for path in checkpoint.download(tmp_path / "download").iterdir())
    assert f"{downloaded} True" in output(evaluation)
    assert [file["path"] for file in evaluation.files()] == ["in/model/report.txt"]


def test_an_input_follows_no_link_and_mixes_with_no_code(jobs, saved_input, tmp_path):
    code, outside = tmp_path / "code", tmp_path / "outside"
    for folder in (outside, code / "stale", code / "empty"):
        folder.mkdir(parents=True)
    (code / "link").symlink_to(outside)
    (code / "stale/old.bin").touch()
    (code / "empty/.gitkeep").touch()
    paths = ("link", "link/deeper", "stale", "stale/old.bin", "empty")
    *bad, good = (jobs.submit("cat", f"{path}/model.bin", code=code, inputs={path: saved_input}) for path in paths)
    assert [ended(job) for job in bad] == [("failed", "setup")] * len(bad)
    assert output(good) == "weights"
    assert list(outside.iterdir()) == []


def test_a_changed_input_comes_back_until_a_resume_gives_another(jobs, saved_input):
    job = jobs.shell("cat m/model.bin; echo; printf ' changed' >> m/model.bin", inputs={"m": saved_input})
    job.wait(120).resume().wait(120).resume(inputs={"m": saved_input.replace("latest", "step:1")})
    assert output(job).splitlines() == ["weights", "weights changed", "weights"]


def test_an_input_and_its_score_outlast_an_outage(own, start_worker, proxy, saved_input):
    tries = Counter()

    def rule(method, path):
        tries[method, path] += 1
        return Fault.DROP_REQUEST if "/checkpoints/" in path and tries[method, path] <= 3 else None

    proxy.rule = rule
    start_worker(EPOCHAL_URL=proxy.url)
    job = own.python("import epochal; epochal.init().inputs['m'].score({'test': 2})", inputs={"m": saved_input})
    assert ended(job) == ("finished", None)
    assert {method for _, method, _ in proxy.faults} == {"GET", "POST", "PATCH"}
    assert own.client.run(saved_input.partition(":")[0]).checkpoint("latest").metrics == {"test": 2}


def test_a_download_in_a_job_is_on_its_record_even_if_only_the_worker_can_report_it(
    own, start_worker, proxy, saved_input
):
    refusals = iter([Fault.DROP_REQUEST])
    source = saved_input.partition(":")[0]

    def rule(method, path):
        return next(refusals, None) if path.endswith("/uses") else None

    proxy.rule = rule
    start_worker(EPOCHAL_URL=proxy.url)
    # With no time to wait, the command leaves its spool behind.
    script = "from epochal import _lineage, cli; _lineage._JOB_SECONDS = 0; cli.main()"
    job = own.submit("python", "-c", script, "download", source, "latest")
    assert ended(job) == ("finished", None), output(job)
    assert [(use["item"]["run"]["id"], use["how"], use["attempt"]) for use in job.lineage()["inputs"]] == [
        (source, "download", 1)
    ]
