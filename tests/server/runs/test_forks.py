from tests.support.rest import Run, ok, unique


def test_a_fork_has_its_own_history_up_to_the_checkpoint(api, start):
    source = start(config={"lr": 1, "net": {"depth": 2, "width": 3}})
    for step in (1, 2, 3):
        source.save(step, {"loss": step})
    source.log("side", [2, 3], [1, 1], attempt=None)
    fork = source.fork(checkpoint="step:2", config={"net": {"depth": 9}}, parts=["model"])
    assert (fork.view()["status"], fork.view()["forked_from"]["step"]) == ("queued", 2)
    assert ok(api.get(f"{fork.path}/restore-points"))["parts"] == ["model"]

    first = fork.reopen(config={"net": {"depth": 2}}).restore()
    first.log("loss", [3, 4], [0, 0])
    fork.reopen().restore().log("loss", None, [7])
    assert fork.view()["config"] == {"lr": 1, "net": {"depth": 9, "width": 3}}
    assert (fork.curve("loss"), fork.curve("side")) == ([(1, 1), (2, 2), (3, 7)], [(2, 1)])
    assert source.curve("loss") == [(1, 1), (2, 2), (3, 3)]


def test_the_source_checkpoint_outlives_the_forks_need_for_it(start):
    source = start(policy={"last": 1})
    origin = source.save(1)
    fork = source.fork().reopen()
    source.save(2)
    assert source.kept() == {1: [f"fork:{fork.id}"], 2: ["last"]}
    assert [checkpoint["id"] for checkpoint in fork.restore_points()] == [origin["id"]]
    assert fork.download(origin["id"]).content == source.weights(1)

    fork.restore().save(5, files={"model.bin": source.weights(2)})
    fork.save(6)
    assert (source.kept(), fork.kept()) == ({2: ["last"]}, {6: ["last"]})
    assert source.download("latest").content == source.weights(2)


def test_a_fork_of_a_superseded_checkpoint_has_the_history_that_led_to_it(run):
    first = run.save(1, {"x": 1})
    abandoned = run.save(2, {"x": 1})
    second = run.reopen()
    second.rewind(first["id"])
    second.save(2, {"x": 2})
    assert run.fork(checkpoint=abandoned["id"]).curve("x") == [(1, 1), (2, 1)]
    assert run.fork().curve("x") == [(1, 1), (2, 2)]


def test_a_repeated_fork_makes_one_run(api, run):
    run.save(1)
    headers = {"Idempotency-Key": unique()}
    assert len({ok(api.post(f"{run.path}/fork", headers=headers))["id"] for _ in range(2)}) == 1


def test_the_fork_of_a_fenced_attempt_takes_only_the_records_that_were_not_accepted(api, run):
    records = [(i, None, {"x": i}) for i in range(6)]
    run.send(records[:4])
    run.log("json", None, [1], seq=0)
    ok(run.declare(3, {"a": b"a"}, key="k", metrics={"score": 1}))
    run.reopen().restore().send([(0, None, {"x": 99})])

    fork = Run(api, ok(api.post(f"{run.attempt_path}/fork"))).reopen()
    assert fork.send(records[2:]) == 2
    fork.log("json", None, [1], seq=0)
    fork.log("json", None, [2], seq=1)
    fork.save(3, {"score": 1}, {"a": b"a"}, key="k")
    assert fork.curve("x") == [(i, i) for i in range(6)]
    assert fork.curve("json") == [(0, 1), (1, 2)]
    assert (fork.curve("score"), fork.curve("score", superseded=True)) == ([(3, 1)], [])
    assert run.curve("x") == [(0, 99)]


def test_the_fork_of_a_fenced_attempt_can_take_a_rewind_that_was_never_sent(api, run):
    restored = run.save(1, {"x": 1}, key="k")
    run.log("x", [2, 3], [1, 1])
    second = run.reopen()
    run.reopen()
    for name in (restored["id"], "k"):
        fork = Run(api, ok(api.post(f"{second.attempt_path}/fork", json={"checkpoint": name}))).reopen()
        fork.rewind(name)
        fork.log("x", None, [2])
        assert fork.curve("x") == [(1, 1), (2, 2)]
