from epochal.protocol import runs as wire
from tests.support.rest import ok


def test_lists_and_single_runs_are_exactly_the_protocols_run(api, project, start, worker):
    failed = start(config={"a": {"b": "NaN"}}, tags=["t"], group="g", policy={"best": [{"metric": "x", "mode": "max"}]})
    failed.log("x", [1, 2], [1, "Infinity"])
    failed.log("nan", [1], ["NaN"])
    failed.save(2)
    failed.finish("failed", error="boom")
    failed.fork()
    start()
    worker.submit(project, secrets={"KEY": "x"}, timeout=5)
    worker.take()
    worker.submit(project)

    listed = ok(api.get("/runs", params={"project": project}))["items"]
    assert len(listed) == 5
    for view in [*listed, *(ok(api.get(f"/runs/{run['id']}")) for run in listed)]:
        assert wire.Run.model_validate(view).model_dump(mode="json") == view
    assert listed[-1] == failed.view()
