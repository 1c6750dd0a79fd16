"""Saves and fetches one file of given blobs, with the SDK's transfers alone."""

import random

from epochal import _blobs
from epochal._threads import Pool
from epochal._transport import Transport
from epochal.protocol.checkpoints import DeclareCheckpoint
from epochal.protocol.files import BlobRef, FileSpec
from tests.support.rest import ok, sha256, unique


def contents(*sizes):
    """Blobs that no other test has."""
    source = random.Random(unique())
    return [source.randbytes(size) for size in sizes]


class Mover:
    def __init__(self, server, run, url=None, token=None):
        self.server, self.run, self.project = server, run, run.project
        self.transport, self.pool = Transport(url or server.url, token or server.token), Pool("test", 4)

    def close(self):
        self.pool.close()
        self.transport.close()

    def declare(self, blobs, key=None):
        refs = [BlobRef(sha256=sha256(blob), size=len(blob)) for blob in blobs]
        file = FileSpec(path="model.bin", size=sum(map(len, blobs)), blobs=refs)
        request = DeclareCheckpoint(attempt=1, key=key or unique(), step=1, files=[file])
        return _blobs.declare(self.transport, self.run.id, request)

    def send(self, blobs):
        _blobs.send(self.transport, self.pool, self.project, {sha256(blob): [blob[:5], blob[5:]] for blob in blobs})

    def save(self, blobs, key=None):
        declared = self.declare(blobs, key)
        self.send([blob for blob in set(blobs) if sha256(blob) in declared.missing])
        ok(self.run.commit(declared.id))
        ok(self.run.api.put(f"{self.run.path}/checkpoints/{declared.id}/pin"))
        return declared.id

    def fetch(self, checkpoint_id):
        (file,) = _blobs.list_files(self.transport, self.run.id, checkpoint_id)
        wanted = [(blob, memoryview(bytearray(blob.size))) for blob in file.blobs]
        _blobs.fetch(self.transport, self.pool, f"{self.run.path}/checkpoints/{checkpoint_id}", wanted)
        return b"".join(buffer for _, buffer in wanted)
