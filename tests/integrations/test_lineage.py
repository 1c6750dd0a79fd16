"""A trainer's checkpoints lead back to what the script read before the trainer opened the run, and through a fork."""

import pytest

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        ("fit.py", lambda length: {"trainer": {"max_epochs": length}}),
        ("finetune.py", lambda length: {"args": {"max_steps": 8 * length, "save_steps": 8}}),
    ],
    ids=["lightning", "huggingface"],
)
def test_a_trainers_checkpoint_leads_back_to_its_data(train, client, project, tmp_path, script, settings):
    def origins(run):
        made_from = run.checkpoint("latest").lineage()["made_from"]
        return [origin["item"]["artifact"] or origin["item"]["run"]["id"] for origin in made_from]

    (tmp_path / "rows").write_text("rows")
    for name in ("train", "held-out"):
        client.log_artifact(project, name, tmp_path / "rows")
    train("reading.py", project, then=script, **settings(1))
    assert origins(client.run(project)) == [project, "train"]

    fork = client.run(project).fork()
    train(script, fork.id, **settings(2))
    assert origins(fork) == [fork.id, project, "train"]
