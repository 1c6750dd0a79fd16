"""The spool's files, without a server."""

import contextlib
import json
import resource
import struct
import zlib

import pytest

import epochal
from epochal._spool import records
from epochal._spool.records import Kind, Record, RecordLog
from epochal._spool.spool import Meta, Spool

WRITTEN = [Record(Kind.SCALARS, bytes([65 + n]) * (5 + n)) for n in range(3)]
LATER = Record(Kind.FINISH, b"{}")


def read_all(log):
    found = []
    while (window := log.peek()) is not None:
        found += window
        log.advance()
    return found


def left_behind(folder, data):
    """The log as the next process opens it, to add one more record."""
    folder.mkdir()
    (folder / "00000001.log").write_bytes(data)
    with contextlib.closing(RecordLog(folder)) as log:
        log.append(LATER)
    return log


@contextlib.contextmanager
def full_disk(size):
    """No file can grow beyond `size`. Python ignores the signal, so the write fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def log(tmp_path):
    with contextlib.closing(RecordLog(tmp_path)) as log:
        yield log


def test_version_1_of_a_record():
    assert Record(Kind.FINISH, b"{}").frame() == b"\xe9EP\x01\x06" + struct.pack("<II", 2, zlib.crc32(b"{}", 6)) + b"{}"


def test_a_tail_torn_at_any_byte_loses_only_itself(tmp_path):
    data = b"".join(record.frame() for record in WRITTEN)
    ends = [data.index(record.frame()) + len(record.frame()) for record in WRITTEN]
    for cut in range(len(data) + 1):
        log = left_behind(tmp_path / str(cut), data[:cut])
        whole = [record for record, end in zip(WRITTEN, ends, strict=True) if end <= cut]
        assert list(log.pending()) == read_all(log) == [*whole, LATER]
        assert (log.damage, log.pending_bytes) == ([], 0)


def test_damage_at_any_byte_of_a_middle_record_is_reported_and_loses_only_that_record(tmp_path):
    first, middle, last = (record.frame() for record in WRITTEN)
    for index in range(len(middle)):
        harmed = bytearray(middle)
        harmed[index] ^= 0x04
        log = left_behind(tmp_path / str(index), first + harmed + last)
        assert list(log.pending()) == read_all(log) == [WRITTEN[0], WRITTEN[2], LATER]
        assert len(log.damage) == 1 and f"offset {len(first)}" in log.damage[0]
        assert (log.folder / "00000001.damaged").read_bytes() == first + harmed + last


def test_an_unacknowledged_window_is_the_same_after_a_crash(log, tmp_path):
    log.append(WRITTEN[0])
    assert log.peek() == WRITTEN[:1]
    log.append(WRITTEN[1])
    assert log.peek() == RecordLog(tmp_path).peek() == WRITTEN[:1]
    log.advance()
    assert read_all(RecordLog(tmp_path)) == WRITTEN[1:2]


def test_delivered_segments_leave_the_disk(log, tmp_path):
    for _ in range(20):
        log.append(Record(Kind.SCALARS, bytes(2**20)))
    log.sync()
    assert len(list(tmp_path.glob("*.log"))) == 3
    assert len(read_all(log)) == 20
    assert len(list(tmp_path.glob("*.log"))) == 1


def test_records_wait_in_memory_and_keep_their_order_while_the_disk_is_full(log):
    with full_disk(len(WRITTEN[0].frame()) + 7):
        for record in WRITTEN:
            log.append(record)
        error, found = log.write_error, read_all(log)
    assert error and found == WRITTEN


@pytest.mark.parametrize("acknowledged", [False, True])
def test_records_reach_a_disk_that_has_room_again_while_one_is_being_sent(log, tmp_path, acknowledged):
    with full_disk(0):
        for record in WRITTEN:
            log.append(record)
    assert log.peek() == WRITTEN[:1]
    log.sync()
    assert log.write_error is None
    if acknowledged:
        log.advance()
    assert read_all(RecordLog(tmp_path)) == WRITTEN[acknowledged:]


def test_memory_is_bounded_while_the_disk_is_full(log, monkeypatch):
    monkeypatch.setattr(records, "_OVERFLOW_BYTES", 12)
    with pytest.raises(epochal.SpoolError, match="File too large"), full_disk(0):
        for record in WRITTEN:
            log.append(record)
    assert read_all(log) == WRITTEN[:2]


def test_one_owner_at_a_time_and_a_newer_format_is_left_alone(tmp_path):
    spool = Spool.create(tmp_path, Meta(url=None, run="r"))
    assert Spool.take_over(spool.folder) is None
    spool.close()
    (spool.folder / "meta.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(epochal.SpoolError, match="newer Epochal"):
        Spool.take_over(spool.folder)
    assert (spool.folder / "meta.json").exists()
