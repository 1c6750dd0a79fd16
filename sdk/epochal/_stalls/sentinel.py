"""A small process beside a script. It starts the deputy whenever the script's threads have stopped saying anything.

It runs without packages, and ends when its input does.
"""

# ruff: noqa: PTH123 (It imports as little as it can.)

import os
import select
import sys

FROZEN_SECONDS = 5


def main(pid: str, *deputy: str) -> None:
    while True:
        if select.select([0], [], [], FROZEN_SECONDS)[0]:
            if not os.read(0, 4096):
                return
            continue
        with open(f"/proc/{pid}/stat", "rb") as file:
            is_running = file.read().rpartition(b")")[2].split()[0] in b"RSD"
        if is_running and os.spawnv(os.P_WAIT, deputy[0], list(deputy)):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
