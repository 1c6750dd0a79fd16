"""Follows a page as a user would, in this process, and against no server but the test's own."""

import contextlib
import io
import os
import shlex
import subprocess
import sys
from unittest.mock import patch

import typer

from epochal import cli
from tests.docs import manual, shell
from tests.support.programs import require_program

# These go through the real parser, and no further.
ONLY_PARSED = {
    "epochal serve": "it stays in the foreground; the tests' servers are started by it",
    "epochal worker": "the same",
    "epochal doctor": "tests/network/test_doctor.py",
    "epochal move": "tests/server/operations/test_move.py",
    "epochal import http": "tests/mlflow/test_import.py",
    "epochal recipes descend": "tests/cli/test_recipes.py",
    "epochal submit descend": "tests/cli/test_recipes.py",
}
NOT_RUN = {
    "make": "it installs, and runs these tests; the demo is in tests/cli/test_first_start.py",
    "pip": "tests/packaging/test_install.py",
    "docker compose": "tests/deployment/test_compose.py",
    "openssl rand": "it only makes up passwords",
    "python train.py": "it is the user's own script",
    "python convlstm.py": "tests/examples/test_resuming.py",
    "python -m tests.release.record": "tests/release/test_recording.py",
    "git diff": "it only shows what was recorded",
    "sudo": "it changes the host; tests/worker/test_isolation.py runs jobs as another user",
    "torchrun": "tests/distributed/test_training.py",
}
_ORDINARY = ("cp", "seq", "sleep")


class Reader:
    def __init__(self, server, folder, programs):
        self.server, self.folder, self.programs = server, folder, programs
        self.names = {}
        """The globals of the page's Python blocks."""
        self.placeholders = {}
        """For a word such as RUN in a command, a function that gives its value."""
        self.typed = ""
        self.trains = False
        """Otherwise the server checks and queues what `epochal submit` sends, but no worker takes it."""
        self.printed = []
        """By each block."""
        for name in _ORDINARY:
            (programs / name).symlink_to(require_program(name))
        (programs / "python3").symlink_to(os.path.realpath(sys.executable))

    def follow(self, page, swaps=None):
        """Run its blocks in order, and give all that they printed.

        Each key of `swaps` is replaced by its value, or by what that gives when its block is reached.
        """
        runnable = [block for block in manual.blocks(page) if block.language in manual.RUNNABLE]
        assert all(any(old in block.text for block in runnable) for old in swaps or {})
        for block in runnable:
            text = block.text
            for old, new in (swaps or {}).items():
                if old in text:
                    text = text.replace(old, str(new() if callable(new) else new))
            self.printed.append(self._python(block, text) if block.language == "python" else self.shell(text))
        return "".join(self.printed)

    def _python(self, block, text):
        code = compile("\n" * block.line + text, manual.PAGES[block.page], "exec")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, self.names)
        return output.getvalue()

    def shell(self, text):
        return shell.run(text, self.folder, dict(os.environ), self._execute, self.programs)

    def _execute(self, command):
        program, *words = [self.placeholders[w]() if w in self.placeholders else w for w in command.words]
        line = " ".join([program, *words])
        if line.startswith(tuple(NOT_RUN)):
            return ""
        assert program in ("epochal", "curl"), f"Run this, or add it to NOT_RUN with the reason: {line}"
        if program == "epochal":
            parse(words)
            if line.startswith(tuple(ONLY_PARSED)):
                return ""
        for word in words:
            is_ours = word.startswith((self.server.url, str(self.server.data), str(self.folder)))
            assert is_ours or not ("://" in word or word.startswith(("/", "~"))), f"It reaches outside the test: {line}"
        return self._epochal(words, command) if program == "epochal" else self._curl(words, command)

    def _curl(self, words, command):
        assert any(word.startswith(self.server.url) for word in words)
        curl = [require_program("curl"), "-q", "--noproxy", "*", "--fail-with-body", *words]
        done = subprocess.run(curl, cwd=command.folder, capture_output=True, text=True)
        assert done.returncode == 0, f"{shlex.join(words)}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _epochal(self, words, command):
        if words[0] == "submit" and not self.trains:
            words = ["submit", "--queue", "unserved", *(word for word in words[1:] if word != "--follow")]
        ours = {name: os.environ[name] for name in ("PATH", "EPOCHAL_URL", "EPOCHAL_TOKEN", "EPOCHAL_HOME")}
        status, out, err = None, io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
        with (
            patch.dict(os.environ, command.env | ours),
            patch.multiple(sys, argv=["epochal", *words], stdin=io.StringIO(self.typed), stdout=out, stderr=err),
            contextlib.chdir(command.folder),
        ):
            try:
                cli.main()
            except SystemExit as leaving:
                status = leaving.code
        printed = out.buffer.getvalue().decode()
        assert not status, f"epochal {shlex.join(words)}\n{printed}{err.getvalue()}"
        return printed


def parse(words):
    """Raises for an unknown command or flag, and for a missing or malformed value."""
    command = typer.main.get_command(cli._app(words[0]))
    while hasattr(command, "commands"):
        name, *words = words
        command = command.commands[name]
    command.make_context(name, words)
