import gzip
import sqlite3
from contextlib import closing

from tests.release import record
from tests.release.stored import archive


def test_a_record_is_replaced_only_when_named(monkeypatch, tmp_path):
    monkeypatch.setattr(record, "RECORDS", tmp_path)
    monkeypatch.setattr(record, "PARTS", {"names": record.PARTS["names"]})
    monkeypatch.setattr(record, "RELEASE", "7.0.0.dev0")
    assert "is not a release" in record.main(["public"])
    monkeypatch.setattr(record, "RELEASE", "7.0.0")
    assert record.main(["public"]) == 0
    (file := tmp_path / "7.0.0/names.json").write_text("old")
    assert "--overwrite 7.0.0" in record.main(["public"])
    assert "cannot record 6.0.0" in record.main(["public", "--overwrite", "6.0.0"])
    assert file.read_text() == "old"
    assert record.main(["public", "--overwrite", "7.0.0"]) == 0
    assert "extra server" in file.read_text()


def test_traces_of_a_machine_are_found(tmp_path):
    (tmp_path / "meta.json").write_text('{"directory": "/home/kim/code"}')
    (tmp_path / "blob").write_bytes(gzip.compress(b"this was written by kim, at home"))
    (tmp_path / "chance").write_bytes(b"\x01kim\x02 and a longer text on skimming")
    with closing(sqlite3.connect(tmp_path / "a.db")) as database, database:
        database.executescript("CREATE TABLE attempts (a, b, c); INSERT INTO attempts VALUES ('x', 'box', 'y')")
    assert [line.partition(":")[0] for line in archive.traces(tmp_path, ["kim", "box"])] == [
        "a.db",
        "blob",
        "meta.json",
    ]
