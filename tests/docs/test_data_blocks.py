"""The blocks that are not programs, each read by the code that would read or write it.

Prometheus's settings are only parsed, and a `text` block is not checked.
"""

import json
import logging

import pytest
import tomllib
import torch
from ruamel.yaml import YAML

import epochal
from epochal.cli.service_logs import Formatter
from epochal.protocol.alerts import Alert
from epochal.protocol.checkpoints import DeclareCheckpoint
from epochal.protocol.files import DeclareMedia
from epochal_server.alerts import messages
from epochal_server.api import observer
from epochal_server.models import AuditEntry
from tests.docs import manual

CHECKED_ELSEWHERE = {
    ("reference/deployment.md", "nginx"): "tests/support/nginx.py serves it",
    ("reference/deployment.md", "ini"): "tests/deployment/test_systemd.py",
    ("guides/switch.md", "diff"): "tests/integrations/test_switching.py",
}
PARSERS = {"json": json.loads, "yaml": YAML(typ="safe").load, "toml": tomllib.loads}


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_block_is_of_a_kind_that_is_checked(page):
    for block in manual.blocks(page):
        if block.language in PARSERS:
            assert PARSERS[block.language](block.text), block
        else:
            assert block.language in (*manual.RUNNABLE, "text") or (page, block.language) in CHECKED_ELSEWHERE, block


@pytest.mark.parametrize(("model", "words"), [(DeclareCheckpoint, '"files"'), (DeclareMedia, '"caption"')])
def test_declarations(model, words):
    model.model_validate_json(manual.block("reference/rest.md", words).replace("…", "0" * 64))


def test_the_error(server):
    reply = server.api.post("/jobs", json={"project": "digits", "recipe": "classify", "policy": {"lats": 1}})
    shown = json.loads(manual.block("reference/rest.md", "about:blank"))
    assert {key: reply.json()[key] for key in shown} == shown


def test_the_alert():
    shown = json.loads(manual.block("reference/alerts.md", '"run.ended"'))
    alert = Alert.model_validate(shown)
    made = messages.about_run(alert.event, alert.run, alert.time.timestamp(), alert.details)
    assert json.loads(made.model_dump_json()) == shown


def test_the_log_line(caplog):
    shown = json.loads(manual.block("reference/alerts.md", '"logger"'))
    entry = AuditEntry(id=shown["entry"], target_id=shown["made"])
    entry.user, entry.token_id, entry.action = shown["user"], shown["token_id"], shown["action"]
    with caplog.at_level(logging.INFO, observer.log.name):
        observer.write_line(entry, shown["request"], shown["status"], shown["client"])
    assert json.loads(Formatter("json", []).format(caplog.records[0])) | {"time": shown["time"]} == shown


def test_the_index_of_a_checkpoint(reader, client):
    with epochal.init("formats", config={"lr": 0.001}) as run:
        run.save({"model": torch.nn.Linear(1, 1, bias=False), "epoch": 3}, step=1)
    client.run(run.id).checkpoint("latest").download("saved")

    index = json.loads((reader.folder / "saved/epochal.json").read_text())
    del index["parts"]["epochal.random.0"]
    assert index == json.loads(manual.block("reference/resume.md", '"parts"'))


def test_the_sweep_file_and_its_error(reader, client):
    text, file = manual.block("guides/sweep.md", "halving:"), reader.folder / "sweep.yaml"
    file.write_text(f"{text}queue: unserved\n")
    assert len(client.sweep(reader.shell("epochal sweep sweep.yaml").strip()).cancel().trials()) <= 2

    file.write_text(text.replace("  lr:", "  lrr:"))
    with pytest.raises(AssertionError) as refusal:
        reader.shell("epochal sweep sweep.yaml")
    assert manual.block("reference/sweeps.md", "Error:").strip() in str(refusal.value)
