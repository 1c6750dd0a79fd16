"""Packs what `writing` leaves, once it is known to be complete and to say nothing of this machine."""

import getpass
import gzip
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.release.records import ROOT
from tests.support.processes import clean_environment

_MAX_BYTES = 300_000
_PASSING = {"collector_pauses", "garbage", "status_changes"}
"""Tables whose rows last a moment."""


class UnfitError(Exception):
    pass


def make(target):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        path = [Path(__file__).with_name("anonymous"), ROOT, *(ROOT / part for part in ("sdk", "server", "worker"))]
        env = clean_environment(PYTHONPATH=os.pathsep.join(map(str, path)), CUDA_VISIBLE_DEVICES="")
        command = [sys.executable, "-m", "tests.release.stored.writing", folder]
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            raise UnfitError(f"Writing the stored data failed:\n{done.stdout}")
        if empty := _empty_tables(folder / "data/epochal.db"):
            raise UnfitError(
                f"Nothing is stored in {', '.join(empty)}. Add a section to tests/release/stored/writing.py."
            )
        places = [str(path) for path in (folder, ROOT, sys.prefix, Path.home()) if len(str(path)) > 1]
        if found := traces(folder, [*places, socket.gethostname(), getpass.getuser()]):
            raise UnfitError("The stored data tells of this machine:\n" + "\n".join(found))
        with tarfile.open(target, "w:xz") as archive:
            for entry in sorted(folder.iterdir()):
                archive.add(entry, entry.name, filter=_anonymous)
    if target.stat().st_size > _MAX_BYTES:
        raise UnfitError(f"The stored data packs to over {_MAX_BYTES} bytes. Store less.")


def unpack(source, folder):
    with tarfile.open(source) as archive:
        archive.extractall(folder, filter="data")


def _empty_tables(path):
    with closing(sqlite3.connect(path)) as database:
        names = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        return [name for name in sorted(names - _PASSING) if not database.execute(f"SELECT 1 FROM {name}").fetchone()]


def traces(folder, words):
    """Only in stretches of text, since a short name turns up in random bytes by chance."""
    pattern = re.compile(rf"(?<![\w+])(?:{'|'.join(map(re.escape, words))})(?![\w+])".encode())
    found = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b\x08"):
            data = gzip.decompress(data)
        if path.suffix == ".db":  # In the file, one column runs into the next.
            with closing(sqlite3.connect(path)) as database:
                data += "\n".join(database.iterdump()).encode()
        for text in re.findall(rb"[ -~]{16,}", data):
            if match := pattern.search(text):
                found.append(
                    f"{path.relative_to(folder)}: {text[max(0, match.start() - 40) : match.end() + 40].decode()}"
                )
    return found


def _anonymous(entry):
    entry.mtime = entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry
