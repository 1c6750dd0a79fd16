"""Users' own alerts, and what is told of healing. The tests share a server."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from epochal.protocol import limits
from epochal.protocol.alerts import EVENTS, OWN_DEFAULTS
from epochal_server import models
from epochal_server.alerts import mailing, webhooks
from epochal_server.db import Database
from epochal_server.projects import events
from tests.support.mailbox import Mailbox
from tests.support.processes import Server
from tests.support.rest import Run, Worker, new_token, ok, refused, unique
from tests.support.waiting import wait_for


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.exhaustive)])
def team(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alerts")
    url = f"sqlite:///{folder}/db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with ExitStack() as stack:
        box = stack.enter_context(Mailbox())
        env = {
            "EPOCHAL_ALERT_SECONDS": 0.05,
            "EPOCHAL_ALERT_QUIET_SECONDS": 0.2,
            "EPOCHAL_LEASE_SECONDS": 3600,
            "EPOCHAL_ALERT_NETWORKS": "127.0.0.1",
            "EPOCHAL_SMTP_URL": f"smtp://{box.address}",
            "EPOCHAL_SMTP_FROM": "epochal@example.org",
        }
        server = stack.enter_context(Server(folder, "--db", url, **env))
        db = Database(url)
        stack.callback(db.engine.dispose)

        def user(name, *scopes, **limits):
            return stack.enter_context(server.http(new_token(server.api, name, *scopes or ["log"], **limits)))

        yield SimpleNamespace(api=server.api, user=user, box=box, db=db)
    assert "Traceback" not in server.output, server.output


def add(api, **body):
    return ok(api.post("/webhooks", json=body))


def told(api, hook):
    return ok(api.get(f"/webhooks/{hook['id']}/deliveries"))["items"]


def revoke(api):
    ok(api.delete(f"/tokens/{ok(api.get('/auth/me'))['token_id']}"))


def test_a_user_hears_of_their_own_runs_as_far_and_as_long_as_their_tokens_reach(team, receiver):
    ann, narrow, bob = team.user("ann"), team.user("ann", projects=["p"]), team.user("bob")
    everyone = add(team.api, url=f"{receiver.url}/all", events=["run.ended"])
    wide, limited = add(ann, url=f"{receiver.url}/wide"), add(narrow, url=f"{receiver.url}/narrow")
    assert (wide["owner"], set(wide["events"]), everyone["owner"]) == ("ann", set(OWN_DEFAULTS), None)

    def ends(*runs):
        for run in runs:
            run.finish()
            receiver.wait_for("/all", "run.ended", run)

    def heard(hook):
        return {delivery["alert"]["run"]["id"] for delivery in told(team.api, hook)}

    first, hidden, later, last, after = [Run.start(ann, project) for project in "pqqpp"]
    ends(first, hidden, Run.start(bob, "p"))
    assert (heard(wide), heard(limited)) == ({first.id, hidden.id}, {first.id})
    receiver.wait_for("/wide", "run.ended", hidden)
    assert receiver.at("/wide")[0].is_signed_by(wide["secret"])

    for api, seen in [(ann, [wide, limited]), (narrow, [limited]), (bob, []), (team.api, [everyone, wide, limited])]:
        assert [hook["id"] for hook in ok(api.get("/webhooks"))["items"]] == [hook["id"] for hook in seen]
    for api, hook in [(bob, wide), (narrow, wide), (ann, everyone)]:
        path = f"/webhooks/{hook['id']}"
        for reply in (api.post(f"{path}/test"), api.get(f"{path}/deliveries"), api.delete(path)):
            refused(reply, 404)

    revoke(ann)
    later.api = last.api = after.api = team.api
    receiver.statuses["/wide"] = 503
    ends(later, last)
    assert heard(wide) == {first.id, hidden.id, last.id}
    team.user("ann", "work")
    revoke(narrow)
    ends(after)
    assert after.id not in heard(wide) | heard(limited)
    assert [hook["active"] for hook in ok(team.api.get("/webhooks"))["items"]] == [True, False, False]
    with team.db.write() as session:  # To skip the wait for the next try.
        session.execute(update(models.Delivery).filter_by(state="pending").values(due=time.time()))
    wait_for(lambda: told(team.api, wide)[0]["state"] == "failed")
    for hook in (everyone, wide, limited):
        ok(team.api.delete(f"/webhooks/{hook['id']}"))


@pytest.mark.parametrize("many", [3, pytest.param(limits.ALERTS_KEPT + 9, marks=pytest.mark.exhaustive)])
def test_a_flood_of_a_scripts_alerts_is_bounded_and_the_gravest_is_told(team, receiver, many):
    carl = team.user("carl")
    hook, run = add(carl, url=f"{receiver.url}/own"), Run.start(carl, "p")
    refused(team.user("dora").post(f"{run.path}/alerts", json={"key": "k", "title": "Not hers"}), 403)
    with team.db.write() as session:  # Nothing is sent meanwhile, as in the quiet time after an alert.
        session.execute(update(models.Webhook).filter_by(id=hook["id"]).values(busy_until=time.time() + 3600))
    grave = {"key": "grave", "title": "No data", "text": "Tell <!channel>", "level": "error"}
    for alert in (grave, grave, *({"key": f"k{n}", "title": f"Step {n}"} for n in range(many))):
        ok(carl.post(f"{run.path}/alerts", json=alert))
    wait_for(lambda: any(one["alert"]["count"] == 1 + many for one in told(carl, hook)))
    ok(carl.post(f"{run.path}/alerts", json={"key": "last", "title": "Done"}))
    kept = [event for event in ok(carl.get(f"{run.path}/events"))["items"] if event["kind"] == "alert"]
    assert len(kept) == 1 + min(many + 1, limits.ALERTS_KEPT)
    assert (kept[-1]["title"], sum(event["count"] for event in kept)) == ("Done", many + 2)

    (delivery,) = told(carl, hook)
    assert delivery["alert"]["text"].endswith("reports an error: No data. Tell &lt;!channel&gt;.")
    ok(carl.delete(f"/webhooks/{hook['id']}"))


def test_what_a_user_may_ask_for_is_bounded(team, receiver):
    eve = team.user("eve", "admin", projects=["unused"])
    refused(eve.post("/webhooks", json={"url": receiver.url, "events": ["store.low"]}), 403, field="events")
    refused(eve.post("/webhooks", json={"url": receiver.url, "email": "e@example.org"}), 422, field="url")
    for _ in range(webhooks.MOST_OWN_WEBHOOKS):
        add(eve, url=receiver.url)
    refused(eve.post("/webhooks", json={"url": receiver.url}), 409, "user")


def test_emails_carry_all_that_is_due_and_their_limit_outlasts_a_webhook(team):
    cat = team.user("cat")
    refused(cat.post("/webhooks", json={"email": "cat@example.org"}), 403, "--email", field="email")
    ok(team.api.post("/invitations", json={"name": "cat", "email": "Cat@example.org"}))
    refused(cat.post("/webhooks", json={"email": "dan@example.org"}), 403, "cat@example.org", field="email")
    hook, runs = add(cat, email="cat@example.org"), [Run.start(cat, "p") for _ in range(3)]
    with team.db.write() as session:
        for run in runs:
            events.record(session, found(session, run), "ended", status="failed", cause=None, exit_code=3)
    (mail,) = wait_for(lambda: team.box.to("cat@example.org"))
    assert "3 alerts" in mail["Subject"] and all(run.id in mail.get_content() for run in runs)
    wait_for(lambda: [delivery["state"] for delivery in told(cat, hook)] == ["delivered"] * 3)

    for _ in range(mailing.MAILS_AN_HOUR - 1):
        assert ok(cat.post(f"/webhooks/{hook['id']}/test"))["error"] is None
    ok(cat.delete(f"/webhooks/{hook['id']}"))
    hook = add(cat, email="cat@example.org")
    refused(cat.post(f"/webhooks/{hook['id']}/test"), 409, "an hour")
    Run.start(cat, "p").finish()
    assert "an hour" in wait_for(lambda: ok(cat.get("/webhooks"))["items"][0]["error"])
    assert told(cat, hook)[0]["state"] == "pending" and len(team.box.mails) == mailing.MAILS_AN_HOUR


def test_emails_stop_when_their_address_is_no_longer_the_users(team):
    fay = team.user("fay")
    ok(team.api.post("/invitations", json={"name": "fay", "email": "old@example.org"}))
    hook = add(fay, email="old@example.org")
    ok(team.api.post("/invitations", json={"name": "fay", "email": "new@example.org"}))
    refused(fay.post(f"/webhooks/{hook['id']}/test"), 403, "new@example.org")
    Run.start(fay, "p").finish()
    wait_for(lambda: [delivery["state"] for delivery in told(fay, hook)] == ["failed"])
    assert not team.box.to("old@example.org")


def found(session, run):
    return session.scalars(select(models.Run).filter_by(id=run.id)).one()


def test_healing_is_told_in_plain_words_and_by_default_only_where_it_fails(team, receiver):
    project, worker = unique(), Worker(team.api)
    default = add(team.api, url=f"{receiver.url}/default", project=project, mine=True)
    worker.submit(project, on_nan="rollback")
    job, script = worker.take(), Run.start(team.api, project)

    def happens(run, kind, **details):
        with team.db.write() as session:
            events.record(session, found(session, run), kind, **details)

    def says(event, run=None):
        return receiver.wait_for("/all", event, run)["text"].replace("\u200b", "")

    happens(job, "stalled", seconds=300, where="train.py:12 in step", differs=[1], stacks=[], restarted=True)
    happens(script, "stalled", seconds="nonsense", where=1)
    add(team.api, url=f"{receiver.url}/all", project=project, events=EVENTS, stall_seconds=1)
    happens(job, "queued", cause="stalled", exit_code=None)
    happens(job, "queued", cause="preempted", exit_code=None)
    for run in (job, script):
        happens(run, "diverged", metrics=["loss"], step=70, confirmed=True)
    happens(job, "rolled_back", step=50, from_step=70, changes={"lr": [0.1, 0.05]}, number=1)
    happens(job, "host_set_aside", host="gpu7", worker="w", reason="3 jobs failed here")
    happens(job, "ended", status="failed", cause="diverged", exit_code=None)
    assert "stalled for 5 min at train.py:12 in step on rank 1, and was restarted" in says("run.restarted")
    assert "gave way" in says("run.preempted")
    assert "diverged at step 70" in says("run.diverged", script)
    assert "rolled back to step 50 with lr = 0.05" in says("run.rolled_back")
    assert "gpu7 is set aside" in says("host.set_aside")
    assert "1 rollback did not help" in says("run.ended")
    assert "stuck at train.py:12" in says("run.stalled", job)
    assert [d["alert"]["event"] for d in told(team.api, default)] == ["run.ended", "run.diverged"]

    assert "stuck" not in says("run.stalled", script)
    script.log("loss", [1], [1])
    receiver.wait_for("/all", "run.stalled", script, number=2)
    assert len(receiver.alerts("/all", "run.stalled", job)) == 1
