import sys

from tests.support.rest import Run
from tests.support.waiting import wait_for

# The real server, but a fold that has written its chunks and deleted its journal rows stops short of its commit.
STALLING_SERVER = """
import os, runpy, threading
from epochal_server.scalars import compactor

def stall(session, run_pk, proceed=compactor.mark_changed):
    proceed(session, run_pk)
    if os.path.exists(os.environ["STALL"]):
        print("stalled in a fold", flush=True)
        threading.Event().wait()

compactor.mark_changed = stall
runpy.run_module("epochal", run_name="__main__")
"""


def test_a_kill_in_the_middle_of_a_fold_loses_and_doubles_nothing(new_server, project, tmp_path):
    stall = tmp_path / "stall"
    server = new_server(STALL=stall)
    server.command[:3] = [sys.executable, "-c", STALLING_SERVER]
    folded = [(step, step) for step in range(10_000)]
    late = [(step, -1) for step in range(5, 15_000, 3)]
    with server:
        run = Run.start(server.api, project)
        run.log("x", *zip(*folded, strict=True), seq=0)
        run.flush()
        stall.touch()
        run.log("x", *zip(*late, strict=True), seq=1)
        wait_for(lambda: "stalled in a fold" in server.output)
        everything = sorted(folded + late, key=lambda point: point[0])
        assert run.curve("x") == everything

        server.kill()
        stall.unlink()
        run.api = server.start().api
        assert run.log("x", *zip(*late, strict=True), seq=1)["stored"] == 0
        for _ in ("perhaps in the journal", "in chunks"):
            assert run.curve("x") == everything
            assert run.view()["summary"]["x"]["count"] == len(everything)
            run.flush()
