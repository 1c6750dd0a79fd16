from tests.support.processes import Server
from tests.support.rest import Run, Worker, ok
from tests.support.waiting import wait_for


def test_two_servers_make_each_trial_once_and_one_finishes_for_the_other(postgres, tmp_path, project):
    database = ["--db", postgres.new_database()]
    with Server(tmp_path, *database) as first:
        second = Server(tmp_path, *database)
        second.log = tmp_path / "second.log"
        with second:
            worker = Worker(second.api, slots=10)
            search = {"metric": "m", "mode": "min", "method": "grid", "parameters": {"x": {"integers": [1, 12]}}}
            request = {"project": project, "command": ["train"], "queue": worker.queue, "parallel": 3, **search}
            path = f"/sweeps/{ok(first.api.post('/sweeps', json=request))['id']}"
            for wave in range(4):
                runs = [Run(second.api, wait_for(lambda: worker.claim(wait=5))["run"]) for _ in range(3)]
                assert len(ok(second.api.get("/runs", params={"project": project}))["items"]) == 3 * (wave + 1)
                for run in runs:
                    run.log("m", [1], [run.view()["config"]["x"]])
                    run.finish()
                if wave == 2:
                    first.kill()
            view = wait_for(lambda: (view := ok(second.api.get(path)))["ended"] and view)
    assert [(trial["status"], trial["score"]) for trial in view["trials"]] == [("finished", x) for x in range(1, 13)]
    assert "Traceback" not in first.output + second.output
