from tests.support.rest import Run, file_spec, ok, unique, upload


def test_a_job_is_claimed_trained_interrupted_resumed_forked_and_downloaded(server, api, project, worker):
    snapshot = unique().encode()
    code = ok(api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", snapshot)))
    upload(api, project, code["missing"], [snapshot])
    job = worker.submit(project, code=code["id"], policy={"best": [{"metric": "acc", "mode": "max"}]})

    assignment = worker.claim()
    assert api.get(f"{job.path}/code").content == snapshot
    with server.http(assignment["token"]) as script:
        first = Run(script, assignment["run"]).restore()
        for step, score in [(1, 0.5), (2, 0.9), (3, 0.7)]:
            first.log("loss", [step], [1.0])
            first.save(step, {"acc": score})
        first.log("loss", [4, 5], [1.0, 1.0])
    assert Run(api, assignment["run"]).finish("interrupted")["status"] == "queued"

    second = worker.take().restore()
    second.log("loss", [4], [2.0])
    second.save(4, {"acc": 0.8})
    assert second.finish()["status"] == "finished"
    assert job.curve("loss") == [(1, 1.0), (2, 1.0), (3, 1.0), (4, 2.0)]
    assert job.kept() == {2: ["best:acc"], 4: ["last"]}
    assert api.get(f"/projects/{project}/checkpoints/best/files/model.bin").content == first.weights(2)

    fork = job.fork(checkpoint="best")
    assignment = worker.claim()
    with server.http(assignment["token"]) as script:
        forked = Run(script, assignment["run"])
        assert forked.id == fork.id
        assert forked.download(forked.restore_points()[0]["id"]).content == first.weights(2)
        assert forked.restore().curve("loss") == [(1, 1.0), (2, 1.0)]
