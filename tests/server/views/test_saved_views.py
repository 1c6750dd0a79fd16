from epochal_server.models import SavedView
from epochal_server.projects import saved_views
from tests.support.rest import new_token, ok, refused


def test_views_are_shared_and_only_their_owner_changes_them(server, api, project, run):
    path = f"/projects/{project}/views"
    with server.http(new_token(api, "ann", "read")) as ann, server.http(new_token(api, "bo", "read")) as bo:
        ok(ann.post(path, json={"name": "a/b", "query": "sort=name"}))
        view = ok(ann.post(path, json={"name": "a/b", "query": "sort=-name"}))
        assert ok(bo.get(path))["items"] == [view] and view["query"] == "sort=-name"
        refused(bo.post(path, json={"name": "a/b", "query": ""}), 403, "belongs to ann")
        refused(bo.delete(f"{path}/{view['id']}"), 403, "belongs to ann")
        ok(ann.delete(f"{path}/{view['id']}"))
        refused(ann.delete(f"{path}/{view['id']}"), 404)

    ok(api.post(path, json={"name": "left over", "query": ""}))
    run.finish()
    ok(api.delete(f"/projects/{project}", params={"purge": True}))
    refused(api.get(path), 404)


def test_a_view_keeps_its_layout_and_one_is_the_default(server, api, project, run):
    path = f"/projects/{project}/views"
    section, chart = {"id": "s", "name": "Key", "charts": ["c", "x"]}, {"id": "c", "title": "All", "series": ["*/loss"]}
    layout = {"sections": [section], "charts": [chart], "hidden": ["lr"], "shown": [], "removed": ["system/"]}

    def defaults():
        return [view["name"] for view in ok(api.get(path))["items"] if view["is_default"]]

    first = ok(api.post(path, json={"name": "a", "query": "x=time", "layout": layout, "is_default": True}))
    assert (first["version"], first["layout"], defaults()) == (2, layout, ["a"])
    ok(api.post(path, json={"name": "b", "query": "", "is_default": True}))
    ok(api.post(path, json={"name": "a", "query": "", "is_default": False}))
    ok(api.post(path, json={"name": "b", "query": "sort=name"}))
    with server.http(new_token(api, "ann", "read")) as ann:
        refused(ann.post(path, json={"name": "c", "query": "", "is_default": True}), 403)
    assert defaults() == ["b"]
    ok(api.put(f"/projects/{project}/default-view", json={"id": first["id"]}))
    refused(api.put(f"/projects/{project}/default-view", json={"id": 10**6}), 404)
    assert defaults() == ["a"]

    twice = layout | {"sections": [section, section | {"id": "t"}]}
    refused(api.post(path, json={"name": "d", "query": "", "layout": twice}), 422, "placed twice")
    refused(
        api.post(path, json={"name": "next", "version": 3, "panels": []}), 422, "'next' has format 3", field="version"
    )


def test_a_stored_view_of_a_newer_version_is_refused_by_name():
    def reply(version, layout):
        fields = {"id": 1, "name": "v", "query": "x=time", "is_default": False, "owner": "ann", "saved": 0}
        return saved_views.reply(SavedView(version=version, layout=layout, **fields))

    released, newer = reply(1, None), reply(3, {"panels": []})
    assert (released.query, released.problem) == ("x=time", None)
    assert (newer.query, newer.layout) == ("", None) and "'v' has format 3" in newer.problem
