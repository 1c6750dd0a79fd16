"""What someone would hold who had taken a database."""

import subprocess

from tests.support.postgres import program


def files_of(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != "secret-key")


def dump(server):
    """SQLite's files as they are, with the write-ahead log and the free pages, or what pg_dump gives."""
    if url := server.flag("--db"):
        return subprocess.run([program("pg_dump"), url], check=True, capture_output=True).stdout
    return b"".join(path.read_bytes() for path in server.data.glob("epochal.db*"))
