"""A throw-away PostgreSQL cluster, reached through a socket in its own folder, and on `port` with a password."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
from psycopg import sql

from tests.support.programs import require_program
from tests.support.waiting import wait_for


def program(name):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    return require_program(name, os.pathsep.join([*debian, os.environ.get("PATH", "")]))


class Postgres:
    def __init__(self, port=None, durable=False):
        self.port = port
        self._cheap = [] if durable else ["-c", "fsync=off", "-c", "shared_buffers=32MB"]

    def __enter__(self):
        initdb = program("initdb")
        # PostgreSQL refuses to run as root, and its own user cannot enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="epochal-pg-"))
        self._as_owner = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "postgres")
            self._as_owner["user"] = "postgres"
        command = [initdb, "-D", "data", "-U", "epochal", "-E", "UTF8", "--no-locale", "--no-sync"]
        command += ["--auth-local=trust", "--auth-host=scram-sha-256"]
        subprocess.run(command, check=True, capture_output=True, **self._as_owner)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        settings = ["-c", "listen_addresses=", *self._cheap]
        if self.port:
            settings += ["-c", "listen_addresses=127.0.0.1", "-p", str(self.port)]
        with (self.folder / "log").open("ab") as log:
            self._popen = subprocess.Popen(
                [program("postgres"), "-D", "data", "-k", self.folder, *settings],
                stdout=log,
                stderr=log,
                **self._as_owner,
            )
        wait_for(self._answers, "PostgreSQL to start")

    def stop(self):
        self._popen.send_signal(signal.SIGINT)
        self._popen.wait(60)

    @property
    def pid(self):
        return self._popen.pid

    def set_password(self, password):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(sql.SQL("ALTER ROLE epochal PASSWORD {}").format(password))

    def new_database(self, name=None):
        """The address of an empty database."""
        name = name or f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://epochal@/{database}?host={self.folder}" + (f"&port={self.port}" if self.port else "")

    def _answers(self):
        assert self._popen.poll() is None, (self.folder / "log").read_text()
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True
