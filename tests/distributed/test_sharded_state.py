"""Sharded state, saved under one layout and loaded under another."""

from pathlib import Path


def test_every_layout_saves_one_plain_state_and_loads_any_other(launch, client, project):
    launch.command(Path(__file__).with_name("sharded_layouts.py"), size=4, OMP_NUM_THREADS="1").wait()
    (warning,) = client.run(project).details()["warnings"]
    assert "down.weight" in warning
