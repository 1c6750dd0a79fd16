import json
import logging

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import make_url

from epochal.cli.service_logs import Formatter
from tests.support.processes import Server
from tests.support.receiver import Receiver
from tests.support.rest import Run, Worker, new_token, ok, refused, unique
from tests.support.waiting import wait_for


def scrape(server):
    reply = server.api.get(f"{server.url}/metrics")
    assert reply.status_code == 200, reply.text
    families = text_string_to_metric_families(reply.text)
    return {(s.name.removeprefix("epochal_"), *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics_count_requests_by_template_and_describe_the_installation(server, api, project):
    before = scrape(server)
    run = Run.start(api, project)
    run.save(1, files={"model.bin": unique().encode() * 100})
    Worker(api).submit(project)
    run.view()
    api.get(f"/runs/{unique()}")
    api.request("PURGE", f"/{unique()}")
    after = scrape(server)

    def grew(*key):
        return after[key] - before.get(key, 0)

    assert grew("http_requests_total", "GET", "/runs/{run_id}", "200") == 1
    assert grew("http_requests_total", "GET", "/runs/{run_id}", "404") == 1
    assert grew("http_requests_total", "other", "none", "404") == 1
    assert grew("http_request_seconds_count", "GET", "/runs/{run_id}") == 2
    assert grew("http_request_seconds_sum", "GET", "/runs/{run_id}") > 0
    assert (grew("runs", "running"), grew("runs", "queued"), grew("workers", "online")) == (1, 1, 1)
    assert sum(grew(*key) for key in after if key[0] == "queue_jobs") == 1
    assert max(value for key, value in after.items() if key[0] == "queue_oldest_seconds") > 0
    assert after["stored_bytes",] >= 1400 and ("journal_points",) in after
    assert run.id not in str(after)
    with server.http(None) as anonymous:
        refused(anonymous.get(f"{server.url}/metrics"), 401)


def test_the_json_log_says_who_did_what_and_holds_no_secret(tmp_path, postgres):
    password = "db/pass-w0rd"
    address = make_url(postgres.new_database()).set(password=password).render_as_string(hide_password=False)
    env = {"EPOCHAL_LOG_FORMAT": "json", "EPOCHAL_ALERT_SECONDS": 0.1}
    with Receiver() as receiver, Server(tmp_path, "--db", address, **env) as server:
        receiver.statuses["/T0/hidden-path"] = 500
        hook = ok(server.api.post("/webhooks", json={"url": f"{receiver.url}/T0/hidden-path"}))
        token = new_token(server.api, "ann", "submit", "work")
        with server.http(token) as ann:
            worker = Worker(ann)
            job = worker.submit("p", secrets={"KEY": "job-secret"})
            assignment = worker.claim()
            Run(ann, assignment["run"]).log("loss", [1], [1])
            Run(ann, assignment["run"]).finish()
            link = ok(ann.post("/auth/links"))["url"].partition("=")[2]
            refused(ann.delete(f"/projects/{token}"), 403)
        wait_for(lambda: "did not reach" in server.output)

    entries = [json.loads(line) for line in server.output.splitlines()]
    actions = {entry.get("action"): entry for entry in entries}
    assert actions["submit_job"].items() >= {"user": "ann", "status": 201, "made": job.id, "level": "info"}.items()
    assert actions["create_webhook"].items() >= {"user": "admin", "made": hook["id"]}.items()
    assert actions["delete_project"].items() >= {"request": "DELETE /api/v1/projects/***", "level": "warning"}.items()
    assert "write_scalars" not in actions and actions["claim_job"]["entry"]
    secrets = (server.token, token, assignment["token"], link, "job-secret", "hidden-path", hook["secret"], "pass-w0rd")
    assert [secret for secret in secrets if secret in server.output] == []


def test_what_an_error_quotes_is_masked():
    quoted = (
        "cannot open postgresql://ann:hush@db/x or host=db password=hush with a known-hush\n"
        'DETAIL:  Failing row contains (1, {"KEY": "hush"}).\n'
        "[type=string_type, input_value={'KEY': 'hush'}, input_type=dict]"
    )
    record = logging.makeLogRecord({"msg": "It failed.", "levelname": "ERROR"})
    record.exc_info = (ValueError, ValueError(quoted), None)
    for log_format in ("text", "json"):
        line = Formatter(log_format, ["known-hush"]).format(record)
        assert "cannot open postgresql://***@db/x" in line and "hush" not in line
