"""A job is one run, though any of its ranks may call `init` and `log`. Each name is recorded by one of them.

That is rank 0 if it logs the name, and else the first rank that does. Ranks agree through marks in the job's folder,
and across nodes in the launcher's store. Where those fail, a name is recorded twice rather than never.
"""

import hashlib
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import epochal

LEAD_SECONDS = 5
NAME_SECONDS = 2
"""How long rank 0 may be behind in calling `init`, and in logging a name."""
_MOST_WAITS = 5
_RECHECK_SECONDS = 5
_LAUNCH = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
_INIT = "init"


class Claims:
    def __init__(self, job: Path, rank: int) -> None:
        self.rank, self._folder = rank, job / "wandb-ranks"
        self._launch = [os.environ.get(name) for name in _LAUNCH]
        self._stores: dict[int, Any] = {}
        self._waits = 0

    def take_lead(self) -> bool:
        """Whether this rank records what a run has only once, such as its config."""
        return bool(self.take([_INIT], LEAD_SECONDS))

    def take(self, names: Collection[str], patience: float) -> set[str]:
        """Those that are this rank's to record."""
        if self.rank == 0:
            for name in names:
                self._mark("zero", name)
            return set(names)
        deadline = time.monotonic() + (patience if self._waits < _MOST_WAITS else 0)
        while (names := [name for name in names if not self.is_zeros(name)]) and time.monotonic() < deadline:
            time.sleep(0.02)
        self._waits += bool(names)
        return {name for name in names if self._mark("first", name)}

    def is_zeros(self, name: str) -> bool:
        key = self._key("zero", name)
        with suppress(OSError, RuntimeError):
            return (self._folder / key).is_symlink() or bool((store := self._store()) and store.check([key]))
        return False

    def _key(self, kind: str, name: str) -> str:
        return f"epochal-{kind}-{hashlib.sha256(ascii([*self._launch, name]).encode()).hexdigest()[:32]}"

    def _mark(self, kind: str, name: str) -> bool:
        """False if another rank has been first."""
        key, me = self._key(kind, name), str(self.rank)
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                (self._folder / key).symlink_to(me)  # A link gets its content in the same instant as its name.
            if (self._folder / key).readlink().name != me:
                return False
        with suppress(OSError, RuntimeError):
            if store := self._store():
                return bool(store.compare_set(key, "", me) == me.encode())
        return True

    def _store(self) -> Any:
        distributed: Any = sys.modules.get("torch.distributed")
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
        is_one_node = os.environ.get("LOCAL_WORLD_SIZE", "") == os.environ.get("WORLD_SIZE")
        if is_one_node or not (host and port.isdecimal() and hasattr(distributed, "TCPStore")):
            return None
        if (pid := os.getpid()) not in self._stores:
            socket.create_connection((host, int(port)), 1).close()  # Torch would retry, loudly.
            self._stores[pid] = distributed.TCPStore(host, int(port), timeout=timedelta(seconds=5))
        return self._stores[pid]


class Share:
    """Stands for a writer, and passes on the names that are this rank's."""

    def __init__(self, writer: "epochal.Writer", claims: Claims) -> None:
        self._writer, self._claims = writer, claims
        self._seen: defaultdict[str, set[str]] = defaultdict(set)
        self._own: set[str] = set()
        self._checked = time.monotonic()
        self.id = writer.id

    def _of(self, call: str, values: Mapping[str, Any]) -> Mapping[str, Any]:
        claims, seen = self._claims, self._seen[call]
        if not seen.issuperset(values):
            patience = NAME_SECONDS if claims.rank and claims.is_zeros(_INIT) else 0
            self._own |= claims.take([f"{call} {name}" for name in values if name not in seen], patience)
            seen.update(values)
        if claims.rank == 0:
            return values
        if time.monotonic() - self._checked > _RECHECK_SECONDS:  # Rank 0 may have come late.
            self._own = {name for name in tuple(self._own) if not claims.is_zeros(name)}
            self._checked = time.monotonic()
        return {name: value for name, value in values.items() if f"{call} {name}" in self._own}

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        self._writer.log(self._of("log", values), step)

    def set_summary(self, values: Mapping[str, Any]) -> None:
        if own := self._of("summary", values):
            self._writer.set_summary(own)

    def remove_summary(self, *keys: str) -> None:
        if own := self._of("summary", dict.fromkeys(keys)):
            self._writer.remove_summary(*own)

    def for_artifact(self, name: str) -> "epochal.Writer | None":
        return self._writer if self._of("artifact", {name: None}) else None

    def __getattr__(self, call: str) -> Any:
        """The writer's other calls that record take one name, which comes first."""
        if not (call.startswith("log_") or call in ("alert", "define_series")):
            return getattr(self._writer, call)

        def record(name: str, *arguments: Any, **named: Any) -> None:
            if self._of(call, {name: None}):
                getattr(self._writer, call)(name, *arguments, **named)

        return record
