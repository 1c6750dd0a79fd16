"""A W&B script as a job."""

import pytest

from tests.worker.jobs import curve, ended

pytestmark = pytest.mark.exhaustive

SCRIPT = """
    import os
    from epochal.integrations import wandb

    run = wandb.init(project="ignored", config={"lr": 0.1})
    wandb.config.update({"seed": 0})
    rank = os.environ.get("RANK", "0")
    with open(f"{os.environ['SHARED']}/rank-{rank}", "a") as file:
        print(wandb.config.lr, wandb.config.seed, wandb.config.extra, run.resumed, file=file)
    for _ in range(2):
        wandb.log({"weight": wandb.config.lr + run.resumed})
    wandb.log({"weight": 9}, commit=False)
    if not run.resumed and "RANK" not in os.environ:
        raise RuntimeError("The first attempt fails.")
"""
SETTINGS = {"lr": 0.5, "seed": 7, "extra": "x"}


def test_a_restarted_job_goes_on_with_its_step_counter_and_the_jobs_settings_win(jobs):
    run = jobs.python(SCRIPT, config=SETTINGS)
    assert ended(run)[0] == "failed"
    assert ended(run.resume())[0] == "finished"
    assert curve(run) == list(enumerate([0.5, 0.5, 9, 1.5, 1.5, 9]))
    assert (jobs.shared / "rank-0").read_text() == "0.5 7 x False\n0.5 7 x True\n"
    assert (run.config, run.details()["warnings"], run.files()) == (SETTINGS, [], [])


@pytest.mark.parametrize("ranks", [[0], [1], [0, 1]])
def test_under_torchrun_every_rank_gets_the_settings_and_one_writes_the_run(jobs, tmp_path, ranks):
    script = tmp_path / "train.py"
    script.write_text(f"import os\nif int(os.environ['RANK']) in {ranks}:{SCRIPT}")
    run = jobs.submit("torchrun", "--nproc-per-node=2", script, config=SETTINGS)
    assert ended(run)[0] == "finished"
    assert curve(run) == list(enumerate([0.5, 0.5, 9]))
    assert [path.read_text() for path in jobs.shared.glob("rank-*")] == ["0.5 7 x False\n"] * len(ranks)
    assert run.config == SETTINGS


def test_what_only_the_last_rank_logs_is_recorded_beside_rank_0s(jobs, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        """if True:
        import os
        from epochal.integrations import wandb

        rank = int(os.environ["RANK"])
        wandb.init(config={"rank": rank})
        for step in range(2):
            wandb.log({"own": rank} | ({"weight": 5, "note": "last"} if rank == 2 else {}), step=step)
        if rank == 2:
            wandb.log_artifact(__file__, name="script")
        """
    )
    run = jobs.submit("torchrun", "--nproc-per-node=3", script)
    assert ended(run)[0] == "finished"
    assert (curve(run), run.scalars("own").values.tolist()) == ([(0, 5), (1, 5)], [0, 0])
    assert (run.config, run.results, len(run.media("note"))) == ({"rank": 0}, {"note": "last"}, 2)
    assert "script" in str(run.lineage())
