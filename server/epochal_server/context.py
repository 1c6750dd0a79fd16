"""What one server process holds."""

from dataclasses import dataclass, field

from epochal_server.blobs.holds import Holds
from epochal_server.blobs.store import Store
from epochal_server.database import Database
from epochal_server.jobs.doorbell import Doorbell
from epochal_server.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    db: Database
    store: Store
    holds: Holds
    doorbell: Doorbell = field(default_factory=Doorbell)
