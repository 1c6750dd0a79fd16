"""What one server process holds."""

from typing import TYPE_CHECKING

from epochal_server.blobs.reading import Downloads
from epochal_server.blobs.store import Store
from epochal_server.db import Database
from epochal_server.lifecycle.send_interval import SendInterval
from epochal_server.operations.keys import Watcher
from epochal_server.scheduling.wakeups import WakeUps
from epochal_server.settings import Settings
from epochal_server.tables.rows import Orders

if TYPE_CHECKING:
    from epochal_server.signin.provider import Provider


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
        self.provider: Provider | None = None
        if settings.oidc_issuer:
            from epochal_server.signin import provider

            self.provider = provider.Provider(settings)

    @property
    def send_seconds(self) -> float:
        return self.send_interval.seconds(self.settings.lease_seconds)
