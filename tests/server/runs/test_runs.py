from concurrent.futures import ThreadPoolExecutor

from tests.support.rest import ok, refused, unique


def test_resume_says_what_to_do_with_an_id_that_exists(api, project):
    body = {"project": project, "id": unique()}
    refused(api.post("/runs", json=body | {"resume": "must"}), 404, field="id")
    assert ok(api.post("/runs", json=body | {"resume": "allow"}))["attempt"] == 1
    refused(api.post("/runs", json=body), 409, 'resume="allow"', code="run_exists")
    refused(api.post("/runs", json=body | {"project": "other", "resume": "allow"}), 409, project, code="run_exists")
    refused(api.post("/runs", json=body | {"resume": "must", "takeover": False}), 409, code="run_busy")
    assert ok(api.post("/runs", json=body | {"resume": "must"}))["attempt"] == 2


def test_requests_with_one_key_act_once_even_at_the_same_time(api, project):
    def repeat(path, body):
        headers = {"Idempotency-Key": unique()}
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda _: ok(api.post(path, json=body, headers=headers)), range(4)))
        refused(api.post("/runs", json={"project": "other"}, headers=headers), 409, field="Idempotency-Key")
        (answer,) = {(reply["id"], reply["attempt"]) for reply in replies}
        return answer

    run_id, _ = repeat("/runs", {"project": project})
    assert repeat("/runs", {"project": project, "id": run_id, "resume": "must"}) == (run_id, 2)
    ok(api.post(f"/runs/{run_id}/attempts/2/finish"))
    assert repeat(f"/runs/{run_id}/resume", None) == (run_id, 3)
    repeat(f"/runs/{run_id}/attempts/1/fork", None)
    repeat("/jobs", {"project": project, "command": ["x"], "queue": unique()})
    assert ok(api.get(f"/projects/{project}"))["runs"] == {"running": 1, "queued": 2}


def test_runs_are_listed_newest_first_in_pages(api, project, start):
    runs = [start() for _ in range(3)]
    runs[1].finish()
    first = ok(api.get("/runs", params={"project": project, "limit": 2}))
    rest = ok(api.get("/runs", params={"project": project, "limit": 2, "cursor": first["next_cursor"]}))
    assert [run["id"] for run in first["items"] + rest["items"]] == [run.id for run in reversed(runs)]
    assert rest["next_cursor"] is None
    assert [run["id"] for run in ok(api.get(f"/runs?project={project}&status=finished"))["items"]] == [runs[1].id]


def test_a_config_keeps_its_types_and_stays_strict_json(api, project):
    config = '{"batch": 8, "lr": 1.0, "big": 1180591620717411303424, "clip": Infinity, "nul": "\\u0000", "n": [null]}'
    run = ok(api.post("/runs", content=f'{{"project": "{project}", "config": {config}}}'))
    expected = {"batch": 8, "lr": 1.0, "big": 2**70, "clip": "Infinity", "nul": "\0", "n": [None]}
    assert repr(ok(api.get(f"/runs/{run['id']}"))["config"]) == repr(expected)


def test_an_edit_changes_only_what_it_names(api, start):
    run = start(name="a", group="g", tags=["x"])
    edited = ok(api.patch(run.path, json={"tags": ["y", "y"], "notes": "n"}))
    assert [edited[key] for key in ("name", "group", "tags", "notes")] == ["a", "g", ["y"], "n"]
    assert ok(api.patch(run.path, json={"group": None}))["group"] is None


def test_a_run_from_the_past_keeps_its_dates(api, project):
    run = ok(api.post("/runs", json={"project": project, "created": "2021-03-04T05:00:00+01:00"}))
    ended = ok(api.post(f"/runs/{run['id']}/attempts/1/finish", json={"ended": 1614834000}))
    assert (ended["created"], ended["ended"]) == ("2021-03-04T04:00:00Z", "2021-03-04T05:00:00Z")
    assert ended["duration"] == 3600
    refused(api.post("/runs", json={"project": project, "created": "2021-03-04T05:00:00"}), 422, "timezone")
    refused(api.post("/runs", json={"project": project, "created": "1921-03-04T05:00:00Z"}), 422, "1970")
