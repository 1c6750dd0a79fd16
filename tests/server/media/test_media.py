import pytest

from tests.support.rest import file_spec, ok, refused, unique, upload


def declare(run, name, content, step=None, kind="text", path="a.txt", **body):
    fields = {"key": unique(), "name": name, "kind": kind, "step": step, "file": file_spec(path, content)}
    return run.api.post(f"{run.path}/media", json={"attempt": run.attempt, **fields, **body})


def commit(run, media_id, **body):
    return run.api.post(f"{run.path}/media/{media_id}/commit", json={"attempt": run.attempt, **body})


def log(run, name, content, step=None, side=False, **body):
    who = {"attempt": None} if side else {}
    declared = ok(declare(run, name, content, step, **body, **who))
    upload(run.api, run.project, declared["missing"], [content])
    return ok(commit(run, declared["id"], **who))


def content_of(run, item, **headers):
    return run.api.get(f"{run.path}/media/{item['id']}/content", headers=headers)


def shown(run, **params):
    items = ok(run.api.get(f"{run.path}/media", params=params))["items"]
    return [(item["step"], content_of(run, item).content) for item in items]


def test_names_steps_and_bytes_come_back(api, run):
    names = ["../x", "<b>x</b>", "a&b#c", "huber[δ=1.3]"]
    for name in names:
        log(run, name, name.encode())
    log(run, "../x", b"", 2**53 - 2)
    item = log(run, "../x", [b"two ", b"blobs"], caption="a cat")
    assert shown(run, name="../x") == [(0, b"../x"), (2**53 - 2, b""), (2**53 - 1, b"two blobs")]
    assert [shown(run, name=name) for name in names[1:]] == [[(0, name.encode())] for name in names[1:]]
    assert (item["caption"], content_of(run, item, Range="bytes=4-").content) == ("a cat", b"blobs")
    listed = ok(api.get(f"{run.path}/media-names"))["items"]
    assert [(row["name"], row["count"]) for row in listed] == list(zip(names, [3, 1, 1, 1], strict=True))
    refused(declare(run, "../x", b"x"), 422, "2^53", field="step")


def test_nothing_shows_before_its_commit_and_repeats_change_nothing(run):
    content = unique().encode()
    declared = ok(declare(run, "t", content, key="k"))
    assert ok(declare(run, "t", content, key="k")) == declared
    refused(commit(run, "k"), 409, code="blobs_missing")
    refused(content_of(run, declared), 404)
    assert shown(run) == []
    upload(run.api, run.project, declared["missing"], [content])
    assert ok(commit(run, "k")) == ok(commit(run, "k"))
    assert ok(declare(run, "t", content, key="k"))["state"] == "kept"
    refused(declare(run, "t", b"other", key="k"), 409, field="key")
    refused(declare(run, "other", content, key="k"), 409, field="key")
    assert shown(run) == [(0, content)]


@pytest.mark.parametrize(
    ("kind", "path", "served"),
    [
        ("file", "page.html", "application/octet-stream"),
        ("file", "drawing.svg", "application/octet-stream"),
        ("text", 'pa"ge.html', "text/plain; charset=utf-8"),
        ("image", "page.html.png", "image/png"),
        ("video", "page.mp4", "video/mp4"),
        ("table", "page.html", "application/octet-stream"),
    ],
)
def test_nothing_is_served_as_a_type_that_a_browser_runs(run, kind, path, served):
    headers = content_of(run, log(run, "x", b"<html><script></script>", kind=kind, path=path)).headers
    assert (headers["content-type"], headers["x-content-type-options"]) == (served, "nosniff")
    assert headers["content-disposition"].startswith("attachment;")
    assert headers["content-security-policy"].startswith("sandbox;")


def test_an_item_of_several_files(run):
    content = unique().encode()
    further = file_spec("b c.gif", content) | {"caption": "second"}
    declared = ok(declare(run, "x", b"first", 3, "image", "a.png", further_files=[further], key="k"))
    upload(run.api, run.project, declared["missing"][:1], [b"first", content])
    refused(commit(run, "k"), 409, code="blobs_missing")
    upload(run.api, run.project, declared["missing"], [b"first", content])
    item = ok(commit(run, "k"))
    assert [(file["path"], file["caption"]) for file in item["further_files"]] == [("b c.gif", "second")]
    second = run.api.get(f"{run.path}/media/k/content", params={"path": "b c.gif"})
    assert (second.content, second.headers["content-type"]) == (content, "image/gif")
    assert (shown(run, step=3), shown(run, step=4)) == ([(3, b"first")], [])
    refused(run.api.get(f"{run.path}/media/k/content", params={"path": "absent.png"}), 404)
    refused(declare(run, "x", b"first", 3, "image", "a.png", key="k"), 409, field="key")
    many = [file_spec(f"{number}.png", b"x") for number in range(256)]
    for kind, files in [("image", many), ("image", [file_spec("a.svg", b"x")]), ("text", many[:1])]:
        refused(declare(run, "x", b"x", None, kind, "a.png", further_files=files), 422, "further_files")
    refused(declare(run, "x", b"x", None, "image", "0.png", further_files=many[:1]), 422, "twice")


def test_bad_declarations_and_strangers_are_refused(server, run):
    refused(declare(run, "x", b"<svg/>", kind="image", path="a.svg"), 422, field="file.path")
    refused(declare(run, "x", b"x", path="../a"), 422, field="file.path")
    item = log(run, "x", b"x")
    with server.http(None) as stranger:
        refused(stranger.get(f"{run.path}/media/{item['id']}/content"), 401)
    run.reopen()
    refused(declare(run, "x", b"x"), 409, code="fenced")


def test_media_are_rewound_and_forked_as_points_are(run):
    log(run, "t", b"before", 1)
    saved = run.save(2)
    log(run, "t", b"with the save", 2)
    run.log("score", [2], [1])
    log(run, "t", b"lost", 3)
    run.log("score", [2], [2])
    log(run, "t", b"side", 0, side=True)
    second = run.reopen().restore()
    assert ok(run.api.get(f"{run.path}/media-steps", params={"name": "t"}))["steps"] == [0, 1, 2]
    log(second, "t", b"counted")
    log(second, "t", b"replaced", 1)
    assert shown(run) == [(0, b"side"), (1, b"replaced"), (2, b"with the save"), (3, b"counted")]
    assert shown(run, superseded=True) == [(1, b"before"), (3, b"lost")]
    assert ok(run.api.get(f"{run.path}/media-steps", params={"name": "t"}))["steps"] == [0, 1, 2, 3]
    assert run.curve("score") == [(2, 1)]
    assert shown(run.fork(checkpoint=saved["id"])) == [(0, b"side"), (1, b"before"), (2, b"with the save")]
