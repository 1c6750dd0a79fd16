"""Stopped part way and started again, each example ends as if it never was."""

import pytest


def outcome(run):
    """All that it logged, and the checksums of what it saved last."""
    series = {name: run.scalars(name) for name in run.summary}
    # Epochal's own files hold the run's id and the generators of Python and NumPy, which the examples leave unseeded.
    files = [file for file in run.checkpoint("latest").files if not file["path"].startswith("epochal.")]
    return (
        {name: (points.steps.tolist(), points.values.tolist()) for name, points in series.items()},
        [(media.name, media.step, media.read()) for media in run.media()],
        {file["path"]: file["sha256"] for file in files},
    )


@pytest.mark.parametrize(
    ("name", "flags", "ctrl_c_at"),
    [
        ("adapters", "--epochs 2", 10),
        ("convlstm", "--epochs 2 --digits 20 --channels 4", 5),
        ("q_learning", "--episodes 50", 1000),
        ("world_model", "--rounds 3 --updates 2 --horizon 2", 7),
    ],
)
def test_ctrl_c_saves_and_the_next_start_goes_on(example, name, flags, ctrl_c_at):
    script = example(name)
    whole = script.run(flags)

    stopped = script.run(flags, ctrl_c_at=ctrl_c_at)
    assert stopped.status == "cancelled"
    assert stopped.checkpoint("latest").step < whole.checkpoint("latest").step

    resumed = script.run(flags, id=stopped.id)
    assert (resumed.status, resumed.attempt) == ("finished", 2)
    assert outcome(resumed) == outcome(whole)
    assert not any(len(resumed.scalars(series, superseded=True)) for series in resumed.summary), "it redid work"
