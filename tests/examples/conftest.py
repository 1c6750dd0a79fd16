import importlib.util
import itertools
import signal
import sys
import uuid
from pathlib import Path

import pytest

import epochal

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example:
    """Runs a script's `main` in this process, which spares each run the seconds that loading torch takes."""

    def __init__(self, name, client):
        spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self._client = client

    def run(self, flags="", id=None, ctrl_c_at=None):
        """With `ctrl_c_at`, SIGINT arrives during that call of `log`, counting from 1."""
        id = id or uuid.uuid4().hex
        log, calls = epochal.Run.log, itertools.count(1)

        def interrupted_log(*arguments, **options):
            if next(calls) == ctrl_c_at:
                signal.raise_signal(signal.SIGINT)
            log(*arguments, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [self.module.__file__, "--id", id, *flags.split()])
            patch.setattr(epochal.Run, "log", interrupted_log)
            try:
                self.module.main()
            except KeyboardInterrupt:
                pytest.fail("the example had not read should_stop")
        return self._client.run(id)


@pytest.fixture
def example(server, monkeypatch):
    import torch

    monkeypatch.setenv("EPOCHAL_URL", server.url)
    monkeypatch.setenv("EPOCHAL_TOKEN", server.token)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with epochal.Client() as client:
        yield lambda name: Example(name, client)
    torch.set_num_threads(threads)
