"""A throw-away MinIO on loopback.

with Minio() as minio:
    store = minio.new_store()
    Server(folder, *store.flags, **store.env)
"""

import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import httpx
import obstore.store

from tests.support.ports import free_port
from tests.support.processes import Process, clean_environment
from tests.support.programs import require_program
from tests.support.waiting import wait_for

BUCKET = "epochal"
QUIET = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}


@dataclass(frozen=True)
class Prefix:
    url: str
    env: dict

    @property
    def flags(self):
        return ["--store", self.url]


class Minio:
    """`stop` and `start` keep the port and the data."""

    def __enter__(self):
        program = require_program("minio")
        self.folder = Path(tempfile.mkdtemp(prefix="epochal-s3-"))
        (self.folder / "data" / BUCKET).mkdir(parents=True)
        address = f"127.0.0.1:{free_port()}"
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "epochal",
            "AWS_SECRET_ACCESS_KEY": f"s3/cret+{uuid.uuid4().hex}",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        keys = {"MINIO_ROOT_USER": "epochal", "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"]}
        env = clean_environment(HOME=self.folder, **QUIET, **keys)
        self.process = Process(
            [program, "server", self.folder / "data", "--address", address], env, self.folder / "log"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self.process.start()
        with httpx.Client(base_url=self.env["AWS_ENDPOINT_URL"], verify=False, trust_env=False) as client:
            wait_for(lambda: self._answers(client), "MinIO to start")

    def stop(self):
        self.process.kill()

    @property
    def pid(self):
        return self.process.popen.pid

    def new_store(self):
        """An empty prefix, with the flags and the environment that a server needs for it."""
        return Prefix(f"s3://{BUCKET}/{uuid.uuid4().hex}", self.env)

    def _answers(self, client):
        assert self.process.popen.poll() is None, self.process.output
        try:
            return client.get("/minio/health/cluster").is_success
        except httpx.TransportError:
            return False


def connect(url, env):
    return obstore.store.from_url(
        url,
        endpoint=env["AWS_ENDPOINT_URL"],
        access_key_id=env["AWS_ACCESS_KEY_ID"],
        secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region=env["AWS_REGION"],
        client_options={"allow_http": True},
    )


@dataclass(frozen=True)
class S3File:
    """An object, with as much of `pathlib.Path` as tests use on a blob's file."""

    bucket: object
    key: str

    @property
    def name(self):
        return self.key.rpartition("/")[2]

    def with_name(self, name):
        return S3File(self.bucket, self.key.removesuffix(self.name) + name)

    def write_bytes(self, data):
        self.bucket.put(self.key, data)

    def unlink(self):
        self.bucket.delete(self.key)

    def exists(self):
        return self.key in {file.key for file in files(self.bucket)}


def files(bucket):
    return [S3File(bucket, entry["path"]) for entry in bucket.list(chunk_size=1000).collect()]
