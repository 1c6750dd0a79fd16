"""A throw-away Slurm cluster on loopback: two nodes, each with its own slurmd and two stand-in GPUs."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import Process, clean_environment
from tests.support.programs import require_program
from tests.support.waiting import wait_for

_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ReturnToService=2
MailProg=/bin/true
MessageTimeout=5
KillWait=30
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=8 RealMemory=4000 Gres=gpu:2
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=8 RealMemory=4000 Gres=gpu:2
PartitionName=main Nodes=n1 Default=YES State=UP
PartitionName=other Nodes=n1 State=UP
PartitionName=pair Nodes=n[1-2] State=UP
"""


def _program(name):
    return require_program(name, os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))


def _free_ports():
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]


class Slurm:
    """Clients need `config` in SLURM_CONF. Without it they look for a controller in the DNS."""

    def __init__(self, *settings):
        self._settings = settings

    def __enter__(self):
        munged, slurmctld, slurmd = map(_program, ("munged", "slurmctld", "slurmd"))
        with ExitStack() as stack:
            self.folder = folder = Path(tempfile.mkdtemp(prefix="epochal-slurm-"))  # A socket's path must be short.
            stack.callback(shutil.rmtree, folder)
            self.config = folder / "slurm.conf"
            self._env = clean_environment(SLURM_CONF=self.config)
            self._configure()

            def start(*command, log=None):
                log = folder / f"{log or Path(command[0]).name}.log"
                return stack.enter_context(Process(command, self._env, log))

            files = {"key-file": "munge.key", "socket": "munge.sock", "pid-file": "munge.pid", "seed-file": "seed"}
            start(munged, "-F", "-f", *(f"--{flag}={folder / name}" for flag, name in files.items()))
            wait_for((folder / "munge.sock").exists, "munged to start")
            self.controller = start(slurmctld, "-D")
            for node in ("n1", "n2"):
                start(slurmd, "-D", "-N", node, log=node)
            states = ("sinfo", "-hN", "-p", "pair", "-o", "%T")
            wait_for(lambda: self.run(*states, check=False).split() == ["idle"] * 2, "the nodes")
            stack.callback(self._clear)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _configure(self):
        for name in ("state", "spool", "spool/n1", "spool/n2"):
            (self.folder / name).mkdir()
        for index, device in enumerate(("/dev/null", "/dev/zero")):
            (self.folder / f"g{index}").symlink_to(device)
        (self.folder / "gres.conf").write_text(f"Name=gpu File={self.folder}/g[0-1]\n")
        (self.folder / "munge.key").touch(mode=0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        host = socket.gethostname().partition(".")[0]
        text = _CONFIG.format(host=host, ports=_free_ports(), user=getpass.getuser(), folder=self.folder)
        self.config.write_text(text + "".join(f"{line}\n" for line in self._settings))

    def _clear(self):
        """Jobs would outlive slurmd."""
        if self.controller.popen.poll() is not None:
            self.controller.start()
        self.run("scancel", f"--user={getpass.getuser()}", check=False)
        wait_for(lambda: not self.run("squeue", "-h"), "Slurm's jobs to end")

    def run(self, *command, check=True):
        done = subprocess.run(command, env=self._env, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def jobs(self, run):
        """The ids and states of a run's Slurm jobs, oldest first."""
        lines = map(str.split, self.run("squeue", "-h", "--states=all", "--sort=i", "-o", "%j %i %T").splitlines())
        return [(slurm_id, state) for name, slurm_id, state in lines if name.startswith(f"epochal-{run.id}-")]
