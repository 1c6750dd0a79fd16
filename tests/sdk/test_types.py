"""The declared settings, the keys of replies, and retries."""

import random

import pytest

import epochal
from epochal._retrying import retrying
from epochal.protocol import checkpoints, files, lineage, people, runs, stacks, stored_secrets, sweeps, usage


@pytest.mark.parametrize(
    ("reply", "model"),
    [
        (epochal.RunDetails, runs.Run),
        (epochal.AttemptDetails, runs.Attempt),
        (epochal.MetricSummary, runs.Summary),
        (epochal.CheckpointFile, files.FileInfo),
        (epochal.RunFile, files.RunFile),
        (epochal.AliasMove, checkpoints.AliasMove),
        (epochal.MemberDetails, people.Member),
        (epochal.UserDetails, people.User),
        (epochal.ModelDetails, lineage.Model),
        (epochal.RunStacks, stacks.RequestedStacks),
        (epochal.SweepDetails, sweeps.Sweep),
        (epochal.TrialDetails, sweeps.Trial),
        (epochal.TimelineDetails, usage.Timeline),
        (epochal.UsageDetails, usage.Usage),
        (epochal.SecretDetails, stored_secrets.Secret),
    ],
)
def test_a_replys_type_has_the_keys_of_its_wire_model(reply, model):
    assert reply.__annotations__.keys() == model.model_fields.keys()


def test_lineage_has_the_keys_of_its_pages():
    for reply, model in ((epochal.RunLineage, lineage.RunLineage), (epochal.ItemLineage, lineage.ItemLineage)):
        assert reply.__annotations__.keys() == model.model_fields.keys() - {"next_cursor"}


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("mode", " Offline ", "offline"),
        ("console", "OFF", False),
        ("exit_timeout", "", 30),
        ("staging_bytes", "1e9", 1e9),
    ],
)
def test_a_variable_is_read_as_it_is_now(monkeypatch, field, text, value):
    monkeypatch.setenv(f"EPOCHAL_{field.upper()}", text)
    assert getattr(epochal.Settings(), field) == value


@pytest.mark.parametrize(
    ("name", "text"), [("EPOCHAL_MODE", "of"), ("EPOCHAL_EXIT_TIMEOUT", "-1"), ("EPOCHAL_RANK_TIMEOUT", "nan")]
)
def test_a_bad_variable_is_named(monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(epochal.UsageError, match=name):
        epochal.init()


def test_retries_wait_as_the_server_asks_and_leave_the_scripts_random_state_alone():
    errors, pauses, state = [epochal.UnreachableError() for _ in range(3)], [], random.getstate()
    errors[0].retry_after = 7

    def action():
        if errors:
            raise errors.pop()
        return "done"

    assert retrying(action, 600, sleep=pauses.append) == "done"
    assert pauses[0] < pauses[1] <= 0.1 and pauses[2] == 7
    assert random.getstate() == state


def test_a_printed_policy_means_what_the_policy_does():
    policy = epochal.Policy(best=[{"metric": "acc", "mode": "max"}], every=None)
    assert eval(repr(policy), {"Policy": epochal.Policy}).layer() == policy.layer()
