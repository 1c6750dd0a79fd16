"""The stand-in for W&B against W&B's own client. tests/web/test_wandb.py does the same for a typical script."""

import json

import pytest

from tests.support.wandb import flat, read_epochal, read_real, run_script


def _answers(folder):
    played = json.loads((folder / "answers.json").read_text())
    return {seed: [flat(one) if isinstance(one, dict) else one for one in each] for seed, each in played.items()}


@pytest.mark.exhaustive
def test_random_calls_record_and_answer_what_they_do_in_the_real_client(server, client, project, tmp_path):
    seeds = range(33)
    real, ours = tmp_path / "real", tmp_path / "ours"
    run_script("wandb_sequences.py", real, project, seeds.start, seeds.stop)
    run_script("wandb_sequences.py", ours, project, seeds.start, seeds.stop, server=server)

    expected, found = _answers(real), _answers(ours)
    for seed in seeds:
        assert found[str(seed)] == expected[str(seed)], seed
        recorded = read_real(real, f"{project}-{seed}")
        assert recorded.numbers
        assert vars(read_epochal(client.run(f"{project}-{seed}"))) == vars(recorded), seed
