import re
import time

import pytest

from epochal_server.alerts import messages, outbox
from tests.support.processes import Server
from tests.support.rest import Run, Worker, ok, refused
from tests.support.waiting import wait_for

PROMPT = {"EPOCHAL_ALERT_SECONDS": 0.1, "EPOCHAL_LEASE_SECONDS": 3600}


def add(api, receiver, path, **body):
    return ok(api.post("/webhooks", json={"url": receiver.url + path, **body}))


def deliveries(api, hook):
    return ok(api.get(f"/webhooks/{hook['id']}/deliveries"))["items"]


def test_each_event_arrives_once_and_signed_where_it_was_asked_for(new_server, receiver, tmp_path):
    env = PROMPT | {"EPOCHAL_LOW_SPACE_BYTES": 2**60, "EPOCHAL_ALERT_QUIET_SECONDS": 3600}
    # Only a folder can run low on space.
    with new_server("--store", tmp_path / "blobs", "--public-url", "https://track.example", **env) as server:
        api = server.api
        add(api, receiver, "/slow")
        everything = add(api, receiver, "/all")
        add(api, receiver, "/ends", project="other", events=["run.ended"])
        add(api, receiver, "/stalls", project="quiet", events=["run.stalled"], stall_seconds=1)
        assert "running low" in receiver.wait_for("/all", "store.low")["text"]

        run = Run.start(api, "p", name="<!channel>", policy={"best": [{"metric": "acc", "mode": "max", "keep": 2}]})
        first = run.save(1, {"acc": 0.5})
        best = receiver.wait_for("/all", "run.best")
        assert best["details"] == {"checkpoint": first["id"], "step": 1, "metric": "acc", "score": 0.5}
        for part in ("&lt;!channel&gt;", "step 1", "0.5", f"<https://track.example/runs/{run.id}|"):
            assert part in best["text"]
        run.save(2, {"acc": 0.25})
        for step in (3, 4):
            run.save(step, {"acc": step})
            wait_for(lambda step=step: deliveries(api, everything)[0]["alert"]["details"].get("step") == step)
        waiting = deliveries(api, everything)[0]
        assert (waiting["state"], waiting["tries"], waiting["alert"]["count"]) == ("pending", 0, 2)

        for name, value in [("loss", "NaN"), ("norm", "-Infinity"), ("system/gpu", "NaN")]:
            run.log(name, [1, 2, 3], [1, value, 1])
        run.finish("failed", exit_code=3)
        assert "failed (exit code 3)" in receiver.wait_for("/all", "run.ended")["text"]
        assert receiver.wait_for("/all", "run.nonfinite")["details"]["metrics"][0] == "loss"

        def told():  # The watcher may have looked between the two.
            return sorted(
                name for d in deliveries(api, everything) for name in d["alert"]["details"].get("metrics", [])
            )

        assert wait_for(lambda: "norm" in told() and told()) == ["loss", "norm"]

        imported = Run.start(api, "other")
        imported.finish(ended="2021-03-04T05:00:00Z")
        lost = Run.start(api, "other")
        lost.finish("interrupted")
        assert receiver.wait_for("/all", "run.lost", lost)["run"]["status"] == "lost"
        lost.cancel()
        assert "was cancelled" in receiver.wait_for("/ends", "run.ended", lost)["text"]
        assert imported.id not in str(deliveries(api, everything))
        worker = Worker(api)
        job = worker.submit("other", retries=1)
        worker.take().finish("failed")
        worker.take().finish("interrupted", cause="lease_expired")
        requeued = receiver.wait_for("/all", "run.lost", job)
        assert (requeued["run"]["status"], requeued["run"]["attempt"], requeued["count"]) == ("queued", 2, 1)

        idle = Run.start(api, "quiet")

        def stalled():
            idle.log("system/cpu", None, [1])
            idle.flush()
            return receiver.alerts("/stalls")

        assert wait_for(stalled)[0]["details"]["seconds"] >= 1

        events = ["run.best", "run.ended", "run.ended", "run.lost", "run.lost", "run.nonfinite", "store.low"]
        assert sorted(alert["event"] for alert in receiver.alerts("/all")) == events
        assert [len(receiver.at(path)) for path in ("/ends", "/stalls")] == [1, 1]
        assert len({request.headers["webhook-id"] for request in receiver.at("/slow")}) < len(events)
        for request in receiver.at("/all"):
            assert request.is_signed_by(everything["secret"])
            assert abs(int(request.headers["webhook-timestamp"]) - time.time()) < 240
        listed = api.get("/webhooks").text
        assert everything["id"] in listed and everything["secret"] not in listed and "/all" not in listed
        receiver.released.set()
    assert "Traceback" not in server.output, server.output


def test_two_servers_send_each_alert_once_and_one_takes_over_what_the_other_could_not_deliver(
    tmp_path, postgres, receiver
):
    flags = ("--db", postgres.new_database())
    with Server(tmp_path / "a", *flags, **PROMPT) as one:
        hook = add(one.api, receiver, "/flaky")
        receiver.statuses["/flaky"] = 307
        assert "Redirect" in ok(one.api.post(f"/webhooks/{hook['id']}/test"))["error"]
        assert not receiver.at("/elsewhere")
        problem = refused(one.api.post("/webhooks", json={"url": "ftp://127.0.0.1/hidden"}), 422, field="url")
        assert "hidden" not in problem["detail"]

        with Server(tmp_path / "b", *flags, **PROMPT) as two:
            del receiver.statuses["/flaky"]
            ended = [Run.start(server.api, "p").finish()["id"] for server in [one, two] * 5]
            wait_for(lambda: [d["state"] for d in deliveries(two.api, hook)] == ["delivered"] * len(ended))
            assert sorted(alert["run"]["id"] for alert in receiver.alerts("/flaky")) == sorted(ended)

            receiver.received.clear()
            receiver.statuses["/flaky"] = 503
            Run.start(one.api, "p").finish()
            wait_for(lambda: deliveries(two.api, hook)[0]["error"] == "The receiver answered 503.")
            one.kill()
            assert "epochal_webhooks_failing 1.0" in two.api.get("/metrics").text
            del receiver.statuses["/flaky"]
            wait_for(lambda: deliveries(two.api, hook)[0]["state"] == "delivered")
            tries = receiver.at("/flaky")
            assert len(tries) >= 2 and len({(request.headers["webhook-id"], request.body) for request in tries}) == 1
            assert ok(two.api.get("/webhooks"))["items"][0]["error"] is None
    assert "Traceback" not in one.output + two.output


@pytest.mark.parametrize(
    "name", ["<!here> <@U1>", "@channel #all", "<http://a.example|b>", "www.a.example", "[a](b)", "10.0.0.1", "a\nb"]
)
def test_a_users_text_can_neither_mention_nor_link(name):
    escaped = messages.escape(name)
    assert not re.search(r"[<>\n]|[@#]\w|://|\.[a-z]|\]\(|(\d+\.){3}", escaped)
    shown = escaped.replace("\u200b", "").replace("&lt;", "<").replace("&gt;", ">")
    assert shown == name.replace("\n", " ")


def test_tries_go_on_for_about_a_day():
    assert 22 < sum(map(outbox.backoff, range(1, outbox.MOST_TRIES))) / 3600 < 26
