"""Where rank 0 posts how to reach it: a file for the ranks of its host, and the launcher's store for the others."""

import hashlib
import importlib
import json
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from epochal import _home
from epochal._files import write_atomically
from epochal._notices import warn
from epochal._tracking.ranks.link import Message
from epochal._tracking.ranks.world import World

_NAME = "epochal-ranks-3"
"""It ends in the version of all that the ranks say to each other."""
_LITTER_SECONDS = 86400

# Kept for good: where rank 0 serves the store, `init_process_group` shares that server, whichever comes first.
_stores: dict[tuple[str, int], Any] = {}


class Rendezvous:
    def __init__(self, world: World) -> None:
        self._world = world
        self._port = os.environ.get("MASTER_PORT", "")
        launch: list[object] = [socket.gethostname(), world.master, self._port or os.getppid(), world.size]
        launch += [os.environ.get(name) for name in ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID")]
        self._file = _home.home() / "ranks" / hashlib.sha256(json.dumps([_NAME, *launch]).encode()).hexdigest()[:32]

    def post(self, notice: Message) -> None:
        text, problems = json.dumps(notice), []
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._file, text.encode())
        except OSError as error:
            problems.append(str(error))
        try:
            if (store := self._store()) is not None:
                store.set(_NAME, text)
        except (OSError, RuntimeError) as error:
            problems.append(str(error).partition("\n")[0])
        if problems and "port" in notice:
            warn(f"The other ranks may not find rank 0: {problems[0]}")
        with suppress(OSError):
            for file in self._file.parent.iterdir():
                if file.stat().st_mtime < time.time() - _LITTER_SECONDS:
                    file.unlink()

    def post_ending(self, absent: Iterable[int], welcome: Message) -> None:
        self.post({"id": secrets.token_hex(8), "ended": time.time(), "absent": list(absent), "welcome": welcome})

    def clear(self) -> None:
        with suppress(OSError):
            self._file.unlink()

    def read(self) -> list[Message]:
        """Any of them may be left from an earlier run or launch."""
        notices = []
        with suppress(OSError, ValueError):
            notices.append(json.loads(self._file.read_bytes()))
        with suppress(OSError, RuntimeError, ValueError):
            if (store := self._store()) is not None and store.check([_NAME]):
                notices.append(json.loads(store.get(_NAME)))
        return notices

    def _store(self) -> Any:
        if not self._world.is_one_host and self._port.isdecimal():
            with suppress(ImportError):  # The script may import torch only after its `init`.
                importlib.import_module("torch.distributed")
        distributed: Any = sys.modules.get("torch.distributed")
        if not (hasattr(distributed, "TCPStore") and self._port.isdecimal()):
            return None
        address = self._world.master, int(self._port)
        if address not in _stores:
            serves = self._world.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
            if not serves:
                socket.create_connection(address, 5).close()  # Torch would retry, loudly and deaf to Ctrl-C.
            _stores[address] = distributed.TCPStore(
                *address, is_master=serves, timeout=timedelta(seconds=30), wait_for_workers=False, multi_tenant=True
            )
        return _stores[address]
