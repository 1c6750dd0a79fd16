"""The batch job of an attempt with several nodes: it has srun start a supervisor on each.

Jobs that wait in Slurm name this module, so it cannot move.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

from epochal_worker.agent.slurm import options
from epochal_worker.agent.slurm.files import BEGUN_BEFORE, SlurmFiles, node_folders


def main() -> int:
    folder, count = Path(sys.argv[1]), int(sys.argv[2])

    def pass_warning_on(*_: object) -> None:
        """By files, because a signal to the step could reach the job's own processes, and kill them."""
        for own in node_folders(folder, count):
            SlurmFiles(own).warned.touch()

    signal.signal(signal.SIGUSR1, pass_warning_on)
    signal.signal(signal.SIGTERM, lambda *_: None)  # The supervisors get their own, and need the time to save.
    if not SlurmFiles(folder).begin(os.environ["SLURM_JOB_ID"]):
        print(BEGUN_BEFORE)
        return 0
    supervisor = [sys.executable, "-m", "epochal_worker.agent.slurm.node", str(folder), str(count)]
    return 1 if subprocess.call(["srun", *options.for_supervisors(count), *supervisor]) else 0


if __name__ == "__main__":
    sys.exit(main())
