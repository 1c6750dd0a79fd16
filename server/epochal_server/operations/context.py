"""What one server process holds."""

from epochal_server.blobs.reading import Downloads
from epochal_server.blobs.store import Store
from epochal_server.db import Database
from epochal_server.lifecycle.send_interval import SendInterval
from epochal_server.operations.keys import Watcher
from epochal_server.scheduling.wakeups import WakeUps
from epochal_server.settings import Settings
from epochal_server.tables.rows import Orders


class Context:
    def __init__(self, settings: Settings, db: Database, store: Store, is_restored: bool = False) -> None:
        self.settings, self.db, self.store = settings, db, store
        self.is_restored = is_restored
        """Whether this is the first start on a backup."""
        self.key_watcher = Watcher(db)
        self.downloads = Downloads(db, store, settings.download_hold_seconds)
        self.send_interval = SendInterval()
        self.table_orders = Orders()
        self.wakeups = WakeUps()
        db.listener = self.wakeups.notify

    @property
    def send_seconds(self) -> float:
        return self.send_interval.seconds(self.settings.lease_seconds)
