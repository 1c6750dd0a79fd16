import subprocess
import sys

import epochal


def test_the_export_list():
    errors = "Api Auth Checkpoint Conflict Epochal NotFound Spool Unreachable Usage WaitTimeout"
    others = "Checkpoint Client Media Policy Run RunHandle Scalars SweepHandle Writer __version__ attach init trainable"
    assert set(epochal.__all__) == {*(f"{name}Error" for name in errors.split()), *others.split()}
    assert all(issubclass(getattr(epochal, f"{name}Error"), epochal.EpochalError) for name in errors.split())
    beside = {"RELEASE", "cli", "importers", "integrations", "protocol"}
    assert {name for name in vars(epochal) if name[0] != "_"} - set(epochal.__all__) <= beside


def test_a_whole_run_imports_neither_torch_nor_the_server():
    code = """
import sys, epochal
with epochal.init() as run:
    run.log({"loss": 1})
    run.save({"step": 1}, 1)
print(sorted({"torch", "epochal_server", "epochal_worker", "fastapi", "sqlalchemy"} & sys.modules.keys()))
"""
    offline = "import os; os.environ['EPOCHAL_MODE'] = 'offline'"
    assert subprocess.run([sys.executable, "-c", offline + code], capture_output=True, check=True).stdout == b"[]\n"
