"""A training that an earlier release stopped goes on in this one."""

import json

import pytest

import epochal
from tests.release.records import RECORDS, STORED, releases
from tests.release.stored import archive


@pytest.mark.parametrize("release", releases())
@pytest.mark.parametrize("script", ["fit.py", "finetune.py"])
def test_it_resumes_as_it_did_then(train, server, client, project, tmp_path, monkeypatch, release, script):
    archive.unpack(RECORDS / release / STORED, tmp_path)
    then = json.loads((tmp_path / "trainers/expected.json").read_text())[script]
    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    with epochal.init(project=project, id=project) as run:
        run.save_files(tmp_path / "trainers" / then["folder"], then["step"])

    train(script, project, **then["settings"])

    curve = client.run(project).scalars(then["metric"])
    assert curve.steps.tolist() == then["steps"] != []
    assert curve.values.tolist() == pytest.approx(then["values"], rel=1e-3)  # Processors round differently.
