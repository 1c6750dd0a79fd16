"""Compares what a server gives with what `notes` says was stored. It must go on reading every release's notes."""

import io
import math

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from tests.support.rest import ok


def narrowed(found, like):
    """`found`, less the keys that `like` does not have, since a later release may add some."""
    if isinstance(found, dict) and isinstance(like, dict):
        return {key: narrowed(found[key], like[key]) for key in like if key in found}
    if isinstance(found, list) and isinstance(like, list) and len(found) == len(like):
        if all(isinstance(item, dict) and item.keys() == {"key", "value"} for item in like):  # MLflow's mappings.
            found = sorted(found, key=lambda item: like.index(item) if item in like else len(like))
        return [narrowed(*pair) for pair in zip(found, like, strict=True)]
    return found


def reply(api, path, expected):
    assert narrowed(ok(api.get(path)), expected) == expected, path


def run(api, client, entry, ended, folder):
    id = entry["fields"]["id"]
    reply(api, f"/runs/{id}", entry["fields"])
    handle = client.run(id)
    summary = handle.summary
    assert sorted(summary) == sorted(entry["series"]), id
    for name, series in entry["series"].items():
        steps, values = _points(handle.scalars(name), series, (entry["began"], ended), f"{id}: {name}")
        _summary(summary[name], steps, values, f"{id}: {name}")
        _chart(api, id, name, values)
    for name, series in entry["superseded"].items():
        _points(handle.scalars(name, superseded=True), series, (entry["began"], ended), f"{id}: superseded {name}")
    _checkpoints(api, handle, entry, folder / id)
    _events(api, id)
    _media(handle, entry["media"])
    console = "".join(handle.logs())
    assert [line for line in entry["console"] if console.count(line) != 1] == [], f"{id}: {console}"


def _events(api, id):
    """A release without events gets them from its attempts."""
    run, attempts, events = (api.get(f"/runs/{id}{path}").json() for path in ("", "/attempts", "/events"))
    numbers = [event["attempt"] for event in events["items"] if event["kind"] == "started"]
    assert numbers == [attempt["number"] for attempt in attempts["items"]], id
    assert [a["state"] == "running" for a in attempts["items"]] == [a["ended"] is None for a in attempts["items"]], id
    timeline = api.get(f"/runs/{id}/timeline").json()
    assert abs(sum(timeline["parts"].values()) - timeline["seconds"]) < 1e-6, id
    if run["ended"]:
        held = timeline["seconds"] - timeline["parts"]["queued"] - timeline["parts"]["idle"]
        assert abs(held - run["duration"]) < 2 * len(attempts["items"]) + 0.1, (run, timeline)
        assert [event["status"] for event in events["items"] if event["kind"] == "ended"][-1] == run["status"], id


def _points(found, series, period, what):
    points = sorted(series["points"], key=lambda point: point[0])
    assert [[int(s), float(v).hex()] for s, v in zip(found.steps, found.values, strict=True)] == points, what
    if "times" in series:
        assert found.times.tolist() == series["times"], what
    else:
        assert period[0] <= found.times.min() and found.times.max() <= period[1], what
    return [step for step, _ in points], [float.fromhex(value) for _, value in points]


def _summary(found, steps, values, what):
    assert (found["count"], found["last_step"], found["last"].hex()) == (len(steps), steps[-1], values[-1].hex()), what
    if all(map(math.isfinite, values)):
        assert (found["min"], found["max"]) == (min(values), max(values)), what


def _chart(api, id, name, values):
    """With so few buckets, a long series is drawn from its chunks' digests alone."""
    [drawn] = ok(api.post("/charts/query", json={"runs": [id], "names": [name], "buckets": 8}))["series"]
    finite = [value for value in values if math.isfinite(value)]
    extremes = [
        pick((v for v in drawn[pick.__name__] if not isinstance(v, str | None)), default=None) for pick in (min, max)
    ]
    assert extremes == [min(finite, default=None), max(finite, default=None)], f"{id}: {name}"
    assert (sum(drawn["count"]), sum(drawn["nonfinite"])) == (len(finite), len(values) - len(finite)), f"{id}: {name}"


def _checkpoints(api, handle, entry, folder):
    kept = list(entry["kept"].values())
    # What waited in a spool meets today's rules, which may keep more than that release would have.
    spared = [found for found in handle.checkpoints() if found.step in entry["pruned"]]
    others = [found for found in handle.checkpoints() if found not in spared]
    assert sorted(found.step for found in (*handle.checkpoints(pruned=True), *spared)) == entry["pruned"], handle.id
    for checkpoint, noted in zip(others, kept, strict=True):
        fields = dict(noted["fields"])
        assert set(fields.pop("kept_by", ())) <= set(checkpoint.kept_by)  # A later release may find more reasons.
        reply(api, f"/runs/{handle.id}/checkpoints/{checkpoint.id}", fields)
        here = checkpoint.download(folder / str(checkpoint.step))
        if "files" in noted:
            found = {p.relative_to(here).as_posix(): p.read_bytes().hex() for p in here.rglob("*") if p.is_file()}
            assert found == noted["files"], checkpoint
        else:
            weights = {name: array.tolist() for name, array in load_file(here / "model.safetensors").items()}
            assert weights == noted["state"]["model"], checkpoint


def _media(handle, expected):
    found = []
    for media in handle.media():
        content = media.read()
        body = (
            {"pixels": np.array(Image.open(io.BytesIO(content))).tolist()}
            if media.kind == "image"
            else {"bytes": content.hex()}
        )
        found.append({"name": media.name, "kind": media.kind, "step": media.step, "caption": media.caption, **body})
    assert narrowed(found, expected) == expected, handle.id
