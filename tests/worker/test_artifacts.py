"""Artifacts in jobs, on a real worker."""

from tests.worker.jobs import ended, output

PREPARE = """
import os, epochal
os.mkdir("prepared")
open("prepared/rows.txt", "w").write("rows")
os.chmod("prepared/rows.txt", 0o755)
epochal.init().log_artifact("prepared", "prepared")
open("log.txt", "w").close()
"""
TRAIN = """
import os, epochal
run = epochal.init()
data = run.input_artifacts["data"]
print(data, os.access(data.path / "rows.txt", os.X_OK), data == epochal.Client().input_artifacts["data"], run.inputs)
print(open("data/rows.txt").read(), (run.use_artifact("prepared").download() / "rows.txt").read_text())
open("model.bin", "w").write("weights")
print(epochal.Client().log_artifact(run._meta.project, "model", "model.bin").run == run.id)
"""


def test_a_job_reads_what_the_one_before_it_logs_and_neither_stores_it_again(jobs):
    prepare = jobs.python(PREPARE)
    train = jobs.python(TRAIN, after=[prepare.id], inputs={"data": "prepared:latest"})
    assert ended(train) == ("finished", None), output(train)
    assert output(train).splitlines() == ["<Artifact prepared:v0> True True {}", "rows rows", "True"]
    assert [[file["path"] for file in job.files()] for job in (prepare, train)] == [["log.txt"], []]
