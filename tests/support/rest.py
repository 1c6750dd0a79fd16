"""The REST API, spoken as a client in another language would speak it."""

import hashlib
import json
import uuid

import numpy as np

from epochal.protocol import batch
from tests.support.waiting import wait_for


def unique(prefix="k"):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def _not_strict(constant):
    raise AssertionError(f"the reply is not strict JSON: it holds a bare {constant}")


def ok(response):
    """The body of a reply that must have succeeded."""
    assert response.is_success, f"{response.request.method} {response.url}: {response.status_code} {response.text}"
    return json.loads(response.content, parse_constant=_not_strict) if response.content else None


def refused(response, status, *words, **members):
    """Check that the reply is a problem whose detail has these words, and which has these members."""
    assert response.status_code == status, f"{response.request.method} {response.url}: {response.text}"
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert all(word in problem["detail"] for word in words), problem
    assert {name: problem[name] for name in members} == members, problem
    return problem


def pieces(content):
    """A file's content is its bytes, or a list of the blobs to cut it into."""
    return [piece for piece in (content if isinstance(content, list) else [content]) if piece]


def file_spec(path, content):
    whole = b"".join(pieces(content))
    blobs = [{"sha256": sha256(piece), "size": len(piece)} for piece in pieces(content)]
    return {"path": path, "size": len(whole), "sha256": sha256(whole), "blobs": blobs, "weights": "model" in path}


def upload(api, project, missing, contents):
    blobs = {sha256(piece): piece for content in contents for piece in pieces(content)}
    for digest in missing:
        ok(api.put(f"/projects/{project}/blobs/{digest}", content=blobs[digest]))


def on_disk(server, data):
    """The files of the store that hold this blob."""
    return [path for path in server.blob_files() if path.name.startswith(sha256(data))]


def new_token(api, user, *scopes, **limits):
    return ok(api.post("/tokens", json={"user": user, "scopes": scopes, **limits}))["token"]


class Run:
    """One attempt of a run."""

    def __init__(self, api, view):
        self.api, self.id, self.project, self.attempt = api, view["id"], view["project"], view["attempt"]
        self.path = f"/runs/{self.id}"
        self.attempt_path = f"{self.path}/attempts/{self.attempt}"

    @classmethod
    def start(cls, api, project, **body):
        return cls(api, ok(api.post("/runs", json={"project": project, **body})))

    def reopen(self, **body):
        return Run.start(self.api, self.project, id=self.id, resume="must", **body)

    def view(self):
        return ok(self.api.get(self.path))

    def wait_until(self, status):
        wait_for(lambda: self.view()["status"] == status, f"the run to be {status}")

    def attempts(self):
        return ok(self.api.get(f"{self.path}/attempts"))["items"]

    def events(self, *kinds):
        return [e for e in ok(self.api.get(f"{self.path}/events"))["items"] if not kinds or e["kind"] in kinds]

    def heartbeat(self):
        return self.api.post(f"{self.attempt_path}/heartbeat")

    def finish(self, outcome="finished", **body):
        return ok(self.api.post(f"{self.attempt_path}/finish", json={"outcome": outcome, **body}))

    def cancel(self):
        return ok(self.api.post(f"{self.path}/cancel"))

    def fork(self, **body):
        return Run(self.api, ok(self.api.post(f"{self.path}/fork", json=body)))

    def log(self, name, steps, values, **body):
        """With `attempt=None`, as a side writer."""
        series = {name: {"steps": None if steps is None else list(steps), "values": list(values)}}
        return ok(self.api.post(f"{self.path}/scalars", json={"attempt": self.attempt, "series": series, **body}))

    def send(self, records, writer="spool"):
        """Send (record number, step or None, {name: value}) in the binary format."""
        groups = [
            batch.Group(
                tuple(values),
                np.array([number]),
                np.array([batch.NO_STEP if step is None else step]),
                np.array([number]),
                np.array([list(values.values())], np.float64),
            )
            for number, step, values in records
        ]
        params = {"writer": writer, "attempt": self.attempt}
        content = batch.encode(batch.combine(groups))
        return ok(self.api.post(f"{self.path}/scalars/batch", params=params, content=content))["stored"]

    def flush(self):
        ok(self.api.post(f"{self.path}/scalars/flush"))

    def scalars(self, name, **params):
        return ok(self.api.get(f"{self.path}/scalars", params={"name": name, **params}))

    def curve(self, name, **params):
        found = self.scalars(name, **params)
        return list(zip(found["steps"], found["values"], strict=True))

    def declare(self, step, files, **body):
        specs = [file_spec(path, content) for path, content in files.items()]
        body = {"attempt": self.attempt, "key": unique(), "step": step, "files": specs, **body}
        return self.api.post(f"{self.path}/checkpoints", json=body)

    def commit(self, checkpoint_id):
        return self.api.post(f"{self.path}/checkpoints/{checkpoint_id}/commit", json={"attempt": self.attempt})

    def weights(self, step):
        """What `save` stores unless it is given files."""
        return f"{self.id} {self.attempt} {step}".encode()

    def save(self, step, metrics=None, files=None, **body):
        files = files or {"model.bin": self.weights(step)}
        declared = ok(self.declare(step, files, metrics=metrics or {}, **body))
        upload(self.api, self.project, declared["missing"], files.values())
        return ok(self.commit(declared["id"]))["checkpoint"]

    def log_artifact(self, name, files, **body):
        return log_artifact(self.api, self.project, name, files, run=self.id, attempt=self.attempt, **body)

    def restore_points(self):
        return ok(self.api.get(f"{self.path}/restore-points"))["items"]

    def rewind(self, checkpoint_id):
        ok(self.api.post(f"{self.attempt_path}/rewind", json={"checkpoint": checkpoint_id}))

    def restore(self):
        """Rewind to the newest checkpoint, as a resuming script does."""
        points = self.restore_points()
        self.rewind(points[0]["id"] if points else None)
        return self

    def checkpoints(self, state="kept"):
        return ok(self.api.get(f"{self.path}/checkpoints", params={"state": state}))["items"]

    def kept(self):
        return {checkpoint["step"]: checkpoint["kept_by"] for checkpoint in self.checkpoints()}

    def pruned(self):
        return {checkpoint["step"]: checkpoint["pruned_why"] for checkpoint in self.checkpoints("pruned")}

    def select(self, selector, **params):
        return self.api.get(f"{self.path}/checkpoints/{selector}", params=params)

    def download(self, selector, path="model.bin", **headers):
        return self.api.get(f"{self.path}/checkpoints/{selector}/files/{path}", headers=headers)


class Worker:
    """A worker with a queue of its own, which only talks."""

    def __init__(self, api, queue=None, gpus=0, **body):
        self.api, self.id, self.queue = api, unique("w"), queue or unique("q")
        self.path = f"/workers/{self.id}"
        cards = [{"index": i, "uuid": f"GPU-{i}", "name": "Card", "memory": 2**30} for i in range(gpus)]
        self._body = {"name": self.id, "host": "host", "queues": [self.queue], "slots": 1, "gpus": cards}
        self._body |= {"release": "1", **body}
        self.register()

    def register(self, **body):
        return ok(self.api.put(self.path, json=self._body | body))

    def beat(self, **body):
        return ok(self.api.post(f"{self.path}/heartbeat", json=body))

    def submit(self, project, **body):
        """Queue a job that this worker serves."""
        what = {} if "recipe" in body else {"command": ["train"]}
        return Run(self.api, ok(self.api.post("/jobs", json={"project": project, "queue": self.queue, **what, **body})))

    def claim(self, **body):
        return ok(self.api.post(f"{self.path}/claim", json={"key": unique(), **body}))["assignment"]

    def take(self, **body):
        return Run(self.api, self.claim(**body)["run"])


def declare_artifact(api, project, name, files, **body):
    """Lists the files and uploads what is missing. Returns the declaration's path."""
    body = {"key": unique(), "name": name, "file_count": len(files), **body}
    log = f"/projects/{project}/artifact-logs/{ok(api.post(f'/projects/{project}/artifact-logs', json=body))['id']}"
    listed = ok(api.post(f"{log}/files", json={"files": [file_spec(*file) for file in sorted(files.items())]}))
    upload(api, project, listed["missing"], files.values())
    return log


def log_artifact(api, project, name, files, **body):
    return ok(api.post(f"{declare_artifact(api, project, name, files, **body)}/commit"))["version"]
