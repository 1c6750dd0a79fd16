from tests.support.rest import Run, ok, refused

NAN_WEIGHTS = {"tensors": 1, "nan_tensors": ["model.bin:weight"]}
HALVING = {"on_nan": "rollback", "rollback_set": {"lr": "*0.5"}, "config": {"lr": 1.0}}


def train(run, first, last, value=1.0):
    run.log("loss", range(first, last + 1), [value] * (last + 1 - first))


def confirmed(run):
    return [(e["step"], e["metrics"], e["evidence"]) for e in run.events("diverged") if e.get("confirmed")]


def rollbacks(run):
    return [(e["number"], e["step"], e["from_step"], e["changes"]) for e in run.events("rolled_back")]


def ending(view):
    return view["status"], view["cause"]


def test_a_divergence_is_recorded_once_and_by_default_changes_nothing(worker, project):
    worker.submit(project)
    run = worker.take()
    for values in ([1, "NaN"], [1], ["NaN"] * 30, ["NaN"] * 30, ["NaN"] * 30):
        run.log("loss", None, values)
    run.save(93, **NAN_WEIGHTS)
    assert confirmed(run) == [(3, ["loss"], "loss")]
    assert (ok(run.heartbeat())["stop"], run.finish()["status"]) == (None, "finished")


def test_a_rollback_goes_to_before_the_first_bad_step_whatever_was_saved_since(worker, project):
    worker.submit(project, policy={"last": 1}, **HALVING)
    run = worker.take()
    train(run, 1, 10)
    run.save(10, tensors=1)
    train(run, 11, 12)
    train(run, 13, 20, "NaN")
    assert ok(run.heartbeat())["asked"]["save"] == 1
    run.save(20, tensors=1)
    assert run.kept() == {10: ["healthy"], 20: ["last"]}
    train(run, 21, 70, "NaN")
    assert ok(run.heartbeat())["stop"] == "diverged"
    run.save(70, tensors=1)
    assert ending(run.finish("interrupted", cause="diverged")) == ("queued", "diverged")
    assert rollbacks(run) == [(1, 10, 13, {"lr": [1.0, 0.5]})]

    started = worker.claim()["run"]
    assert (started["overrides"], started["config"]) == ({"lr": 0.5}, {"lr": 0.5})
    again = Run(run.api, started).restore()
    assert (again.curve("loss")[-1], len(again.curve("loss", superseded=True))) == ((10, 1), 60)
    train(again, 11, 80)
    again.save(80, tensors=1)
    assert (again.finish()["status"], list(again.kept())) == ("finished", [80])


def test_it_goes_further_back_gives_up_and_can_be_resumed_or_rerun(api, worker, project):
    job = worker.submit(project, rollbacks=2, retries=5, **HALVING)
    for saves in ([5, 10], [], []):
        run = worker.take().restore()
        for step in saves:
            run.save(step, tensors=1)
        run.save(15, **NAN_WEIGHTS)
        view = run.finish()
    assert ending(view) == ("failed", "diverged")
    assert "from step 10 with lr=0.5; from step 5 with lr=0.25" in view["error"]

    ok(api.post(f"{job.path}/resume"))
    assert rollbacks(job)[-1] == (1, 5, 15, {"lr": [0.25, 0.125]})
    assert worker.take().restore().finish()["status"] == "finished"
    assert ok(api.post(f"{job.path}/rerun", json={}))["config"] == {"lr": 1.0}


def test_a_job_that_has_healed_has_its_tries_again(worker, project):
    job = worker.submit(project, on_nan="rollback", rollbacks=1)
    statuses = []
    for step in (100, 300, 320):
        run = worker.take().restore()
        run.save(step - 5, tensors=1)
        run.save(step, **NAN_WEIGHTS)
        statuses.append(run.finish()["status"])
    assert (statuses, [number for number, *_ in rollbacks(job)]) == (["queued", "queued", "failed"], [1, 1])


def test_stop_fails_a_job_that_ends_before_it_can_be_told(api, worker, project):
    for last, report, evidence in [
        ("NaN", {}, (3, ["loss"], "loss")),
        (1, {"outcome": "failed", "error": "ValueError: the loss is NaN"}, (4, [], "error")),
    ]:
        worker.submit(project, on_nan="stop", retries=3)
        run = worker.take()
        run.log("loss", [1, 2, 3], [1, 1, last])
        assert (ending(run.finish(**report)), confirmed(run)) == (("failed", "diverged"), [evidence])

    worker.submit(project, on_nan="stop")
    run = worker.take()
    run.log("loss", [1, 2, 3], [1, 1, "NaN"])
    run.save(3, tensors=1)
    assert run.finish()["status"] == "finished"


def test_a_lost_host_does_not_undo_a_rollback_and_a_cancel_wins(api, worker, project):
    job = worker.submit(project, **HALVING)
    run = worker.take()
    run.save(5, **NAN_WEIGHTS)
    run.finish("interrupted", cause="lease_expired")
    assert (rollbacks(job), ok(run.heartbeat())["stop"]) == ([(1, None, 5, {"lr": [1.0, 0.5]})], "ended")

    run = worker.take().restore()
    run.save(1, tensors=1)
    train(run, 1, 2)
    train(run, 3, 60, "NaN")
    run.save(60, tensors=1)
    run.cancel()
    assert run.finish("cancelled")["status"] == "cancelled"
    ok(api.post(f"{job.path}/resume"))
    assert [point["step"] for point in worker.take().restore_points()] == [1]


def test_a_rollback_that_could_change_nothing_is_refused_or_warned_of(api, worker, project):
    body = {"project": project, "command": ["train"], "on_nan": "rollback", "config": {"name": "a"}}
    for wanted in ({"lr": "*0"}, {"lr": "*1.2.3"}, {"name": "*2"}):
        refused(api.post("/jobs", json=body | {"rollback_set": wanted}), 422, field=f"rollback_set.{min(wanted)}")
    worker.submit(project, on_nan="rollback", rollback_set={"rl": 0.1})
    run = worker.take()
    for config, count in (({"lr": 1}, 1), ({"rl": 1}, 0)):
        ok(api.patch(run.attempt_path, json={"settings": {"config": config}}))
        assert sum("rl" in warning for warning in run.view()["warnings"]) == count


def test_earlier_harmless_nans_do_not_move_the_rollback(worker, project):
    job = worker.submit(project, on_nan="rollback", policy={"last": 1})
    run, nan = worker.take(), float("nan")
    run.send([(1, 1, {"loss": 1, "loss/mask": 1})])
    run.send([(step, step, {"loss": float("inf") if step < 20 else 1, "loss/mask": nan}) for step in range(2, 31)])
    run.save(30, tensors=1)
    run.send([(31, 31, {"loss": 1}), (32, 32, {"loss": nan, "loss/mask": nan})])
    run.save(32, tensors=1)
    run.send([(step, step, {"loss": nan, "loss/mask": nan}) for step in range(33, 99)])
    run.finish()
    assert (confirmed(job), rollbacks(job)) == ([(32, ["loss"], "loss")], [(1, 30, 32, {})])


def test_an_imported_divergence_is_as_old_as_its_points(start):
    run = start(created="2021-03-04T05:00:00Z")
    series = {"loss": {"values": [1] + ["NaN"] * 50, "times": [1614837600] * 51}}
    ok(run.api.post(f"{run.path}/scalars", json={"attempt": 1, "series": series}))
    assert [event["time"] for event in run.events("diverged")] == ["2021-03-04T06:00:00Z"] * 2


def test_a_last_evaluation_of_nothing_fails_no_job_whose_weights_are_sound(worker, project):
    for trained, saved, status in [(20, 10, "finished"), (15, 20, "finished"), (15, 10, "failed")]:
        worker.submit(project, on_nan="stop")
        run = worker.take()
        run.log("val_loss", [10], [1])
        train(run, 1, trained)
        run.save(saved, tensors=1)
        run.log("val_loss", [20], ["NaN"])
        assert run.finish()["status"] == status


def test_own_nan_files_are_set_aside_also_if_the_job_is_cancelled_and_resumed_first(api, worker, project):
    job = worker.submit(project, **HALVING)
    run = worker.take()
    run.save(5, **NAN_WEIGHTS)
    run.finish()
    job.cancel()
    ok(api.post(f"{job.path}/resume"))
    started = worker.claim()["run"]
    assert (started["diverged"]["attempt"], started["config"]) == (1, {"lr": 0.5})


def test_what_a_lost_host_delivers_after_the_rollback_is_not_restored(worker, project):
    worker.submit(project, **HALVING)
    run = worker.take()
    train(run, 1, 10)
    run.save(10, tensors=1)
    train(run, 11, 70, "NaN")
    run.finish("interrupted", cause="lease_expired")
    run.save(70, tensors=1)
    assert [point["step"] for point in worker.take().restore_points()] == [10]
