"""A run is found by its id, its name or the start of its id."""

import uuid

from tests.support.rest import Run, new_token, ok, refused, unique


def resolve(api, word, **params):
    return api.get("/resolve", params={"run": word, **params})


def test_an_id_wins_over_a_name_and_a_name_over_a_short_start(server, project):
    api, stem = server.api, unique("exp")
    exact, longer = (Run.start(api, project, id=stem + end) for end in ("1", "10"))
    Run.start(api, project, name=exact.id)
    named = Run.start(api, project, name=stem)
    odd = Run.start(api, project, name=f"lr=0.1/% {stem}")

    for word, run in [(exact.id, exact), (longer.id, longer), (stem, named), (f"lr=0.1/% {stem}", odd)]:
        assert ok(resolve(api, word))["id"] == run.id
    refused(resolve(api, stem[:-1]), 409, exact.id, longer.id, code="ambiguous")
    for word in ("%", stem.upper()[:-1], f"{stem[:-2]}_"):
        refused(resolve(api, word, project=project), 404)


def test_what_stops_or_deletes_takes_only_a_sure_start(server, project):
    api, stem = server.api, unique("exp")
    chosen, random = Run.start(api, project, id=f"{stem}10"), Run.start(api, project, id=f"a{uuid.uuid4().hex}")

    for word, run in [(f"{stem}1", chosen), ("a", random)]:
        assert ok(resolve(api, word, project=project))["id"] == run.id
        refused(resolve(api, word, project=project, strict=True), 404, run.id)
    assert ok(resolve(api, random.id[:4], project=project, strict=True))["id"] == random.id
    namesake = Run.start(api, project, name=random.id[:8])
    refused(resolve(api, random.id[:8]), 409, random.id, namesake.id, code="ambiguous")


def test_only_the_runs_that_a_token_sees_count(server, project):
    name = unique()
    hidden = Run.start(server.api, unique(), name=name)
    with server.http(new_token(server.api, "bob", "log")) as bob:
        own = Run.start(bob, project, name=name)
        assert ok(resolve(bob, name))["id"] == own.id
        own.finish()
    with server.http(new_token(server.api, "eve", "read", projects=[project])) as eve:
        assert ok(resolve(eve, name))["id"] == own.id
        assert hidden.id not in refused(resolve(eve, hidden.id[:-1], strict=True), 404)["detail"]
    refused(resolve(server.api, name), 409, own.id, hidden.id)
    assert ok(resolve(server.api, name, project=project))["id"] == own.id

    ok(server.api.delete(own.path))
    assert ok(resolve(server.api, name))["id"] == hidden.id
    assert ok(resolve(server.api, name, trash="only"))["id"] == own.id
    refused(resolve(server.api, name, trash="include"), 409)
