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
