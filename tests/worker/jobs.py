"""Jobs that tests can steer through files, and ways to watch them."""

import re
import textwrap
import uuid

import psutil
from safetensors.numpy import load_file

from tests.support.waiting import wait_for

# It logs and saves steps 1 to 3, waits there for the file `go`, and goes on to 6. Its weight is the sum of the steps.
TRAINING = """
import os, time, numpy, epochal

with epochal.init(config={"scale": 1}) as run:
    state = {"weight": numpy.zeros(1)}
    restored = run.restore(state)
    for step in range(restored.step + 1 if restored else 1, 7):
        state["weight"] += step * run.config["scale"]
        run.log({"weight": state["weight"][0]}, step=step)
        if step == 3:
            run.should_stop
            print("waiting")
            open(os.environ["SHARED"] + "/waiting", "w").close()
            while not run.should_stop and not os.path.exists(os.environ["SHARED"] + "/go"):
                time.sleep(0.02)
        stopping = run.should_stop
        if step % 2 == 0 or stopping:
            run.save(state, step=step)
        if stopping:
            break
"""
WHOLE_CURVE = [(1, 1), (2, 3), (3, 6), (4, 10), (5, 15), (6, 21)]
WAIT_FOR_GO = 'touch "$SHARED/waiting"; until [ -e "$SHARED/go" ]; do sleep 0.05; done'
# A child, a grandchild in a session of its own, and an orphan that has dropped the job's environment.
FAMILY = """
sleep 600 & echo $! >> "$SHARED/pids"
setsid sh -c 'trap "" TERM; sleep 600 & echo $! >> "$SHARED/pids"; wait' &
(env -i setsid sleep 600 & echo $! >> "$SHARED/pids")
echo $$ >> "$SHARED/pids"
until [ $(wc -l < "$SHARED/pids") -ge 4 ]; do sleep 0.02; done
"""


def unique_queue():
    return f"q-{uuid.uuid4().hex[:8]}"


class Jobs:
    """Submits to one queue. Each job finds the folder `shared` in the variable SHARED."""

    def __init__(self, client, project, queue, shared):
        self.client, self.project, self.queue, self.shared = client, project, queue, shared
        self.submitted = []
        shared.mkdir(exist_ok=True)

    def submit(self, *command, env=None, **options):
        options = {"project": self.project, "queue": self.queue, **options}
        run = self.client.submit(command=command, env={"SHARED": str(self.shared), **(env or {})}, **options)
        self.submitted.append(run)
        return run

    def shell(self, script, **options):
        return self.submit("sh", "-c", script, **options)

    def python(self, script, *arguments, **options):
        return self.submit("python", "-c", textwrap.dedent(script), *arguments, **options)

    def wait_for_file(self, name="waiting"):
        wait_for((self.shared / name).exists, f"the job to make {name}")

    def go(self):
        (self.shared / "go").touch()

    def family(self):
        """The processes of a job that ran FAMILY and then WAIT_FOR_GO."""
        self.wait_for_file()
        return [psutil.Process(int(pid)) for pid in (self.shared / "pids").read_text().split()]


def ended(run):
    """Its status and cause, once it has ended."""
    details = run.wait(120).details()
    return details["status"], details["cause"]


def output(run):
    """Without the SDK's note that it is still sending, which only a busy machine shows."""
    return re.sub(r"epochal: Sending run .*\n", "", "".join(run.wait(120).logs()))


def causes(run):
    return [attempt["cause"] for attempt in run.attempts()]


def curve(run, name="weight"):
    series = run.scalars(name)
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def wait_until(run, status):
    wait_for(lambda: run.status == status, f"the run to be {status}")


def wait_for_reason(run, words):
    wait_for(lambda: words in (run.details()["waiting"] or ""), f"the queue to say {words!r}")


def living(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


def saved_though_killed(jobs, folder):
    """What each of two nodes has in a checkpoint whose ranks were both killed in its upload."""
    script = """
        import os, pathlib, signal, time, numpy, torch, epochal
        from epochal import _blobs
        from epochal._tracking.ranks import collector
        collector._STALL_SECONDS = 1000
        rank, shared = int(os.environ["NODE_RANK"]), pathlib.Path(os.environ["SHARED"])
        _blobs.send = lambda *_: ((shared / f"uploading{rank}").touch(), time.sleep(1000))
        if os.environ["EPOCHAL_ATTEMPT"] != "1":
            raise SystemExit
        run = epochal.init(rank=rank, world_size=2)
        run.save({"own": epochal.per_rank(numpy.full(100_000, rank + 0.5))}, 1)
        while len(list(shared.glob("uploading*"))) < 2:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    got = jobs.python(script, nodes=2).wait(120).checkpoint(1).download(folder / "got")
    files = [load_file(got / f"epochal.rank.{rank}.safetensors") for rank in (0, 1)]
    return [array[-1] for file in files for array in file.values()]
