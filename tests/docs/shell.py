"""Real bash, which expands and quotes as usual, but hands the commands that it cannot find to a Python function."""

import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import require_program

_PRELUDE = r"""
set -euo pipefail
command_not_found_handle() {
    local name names=($(compgen -e)) output
    {
        printf '%s\0' "$PWD" "${#names[@]}"
        for name in "${names[@]}"; do printf '%s\0' "$name=${!name-}"; done
        printf '%s\0' "$#" "$@"
    } >&"$CHANNEL"
    IFS= read -rd '' output <&"$CHANNEL" && printf %s "$output"
}
"""


@dataclass
class Command:
    words: list[str]
    folder: Path
    env: dict[str, str]


def run(script, folder, env, execute, programs):
    """Gives what the script printed. `execute` gives a `Command`'s output. Only the folder `programs` is on PATH."""
    ours, theirs = socket.socketpair()
    env = env | {"PATH": str(programs), "CHANNEL": str(theirs.fileno())}
    bash = [require_program("bash"), "-c", _PRELUDE + script]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        subprocess.Popen(bash, cwd=folder, env=env, pass_fds=[theirs.fileno()], text=True, **pipes) as process,
        ours,
    ):
        theirs.close()
        fields = _fields(ours)
        for where in fields:
            variables = dict(next(fields).split("=", 1) for _ in range(int(next(fields))))
            words = [next(fields) for _ in range(int(next(fields)))]
            ours.sendall(f"{execute(Command(words, Path(where), variables))}\0".encode())
        output = process.stdout.read()
    assert process.returncode == 0, output
    return output


def _fields(channel):
    pending = b""
    while data := channel.recv(65536):
        *whole, pending = (pending + data).split(b"\0")
        yield from (field.decode(errors="replace") for field in whole)
