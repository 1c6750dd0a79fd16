"""Event files, made with tensorboardX's messages and framing."""

import struct

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

TIME = 1_700_000_000.25


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, payload))


def value(step, **fields):
    return framed(Event(wall_time=TIME, step=step, summary=Summary(value=[fields])).SerializeToString())


def scalars(tag, steps):
    return b"".join(value(step, tag=tag, simple_value=step / 4) for step in steps)


def purge(step):
    return framed(Event(step=step, session_log=SessionLog(status=SessionLog.START)).SerializeToString())
