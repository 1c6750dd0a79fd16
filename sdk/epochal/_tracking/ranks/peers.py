"""What rank 0 knows of another rank while it saves, and of each part that the rank holds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from epochal._copies import Place
from epochal._settings import Settings
from epochal._spool.staging import Staged
from epochal._tracking.ranks.channel import TICK_SECONDS, Channel, most_silence
from epochal._tracking.writing import Written


class Offer(BaseModel):
    """What a rank is about to stage, and where."""

    size: int = 0
    disk: str | None = None
    """None if it shares rank 0's staging folder."""
    free: int = 0
    names: list[str] | None = None
    """The files to copy, or None for a snapshot."""


@dataclass
class Peer:
    rank: int
    channel: Channel
    expel: Callable[[str], None]
    loss: str | None = None
    """Why nothing more will come from it."""
    is_gone: bool = False
    """What its loss means for its parts has been noted."""
    is_leaving: bool = False
    is_hurried: bool = False
    """It may be killed soon."""
    is_dismissed: bool = False
    detour_until: float = 0
    refusal: str | None = None
    """Why it cannot upload, if waiting will not mend that."""
    idle_ticks: int = 0

    def watch(self, is_needed: bool, is_asked: bool, settings: Settings) -> None:
        """Give it up if its process hangs, or if it beats but gets nothing done, as on a disk that hangs."""
        self.idle_ticks = self.idle_ticks + 1 if is_asked else 0
        limit, how = most_silence(settings) if is_needed else (math.inf, "")
        if self.channel.tick(limit):
            self.loss = f"Rank {self.rank} was silent {how}"
        elif self.idle_ticks * TICK_SECONDS > max(settings.rank_timeout, settings.hang_timeout):
            self.loss = f"Rank {self.rank} made no progress for {settings.rank_timeout:g} s (EPOCHAL_RANK_TIMEOUT)"
        if self.loss:
            self.expel(f"{self.loss} in the middle of a save.")
            self.channel.cut()


@dataclass
class Part:
    staged: Staged
    peer: Peer
    size: int = 0
    disk: str | None = None
    written: Written | None = None
    error: str | None = None
    is_begun: bool = False
    is_copied: bool = False
    is_sealed: bool = False
    """The checkpoint has its manifest."""
    since: float = math.inf
    """When it was ready to be uploaded."""
    owed: set[str] = field(default_factory=set)
    """The blobs that the sender leaves to the rank."""
    is_uploading: bool = False
    uploads: int = 0
    is_stored: bool = False
    is_here: bool = False
    """Its bytes are in rank 0's staged files, or are being written there."""
    is_coming: bool = False
    is_asked_for: bool = False
    is_stranded: bool = False
    """Rank 0's disk had no room for it when that was last `tried`."""
    tried: float = -math.inf
    write_error: OSError | None = None
    """Why the rest of this hand-over is of no use."""
    is_let_go: bool = False

    @property
    def places(self) -> list[Place]:
        return self.written.places if self.written else []

    @property
    def is_awaited(self) -> bool:
        return not self.written or self.is_uploading or self.is_coming

    def ask(self, order: str, **fields: Any) -> None:
        self.is_begun = True
        self.peer.channel.post({"do": order, "key": self.staged.key, **fields})

    def let_go(self, is_kept: bool) -> None:
        """The rank deletes it, or keeps it as its host's copy."""
        self.is_let_go, self.disk = True, None
        self.ask("release", kept=is_kept)
