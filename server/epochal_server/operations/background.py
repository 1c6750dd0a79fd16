"""Background tasks. Each is safe to run in every server at once, and to interrupt at any point."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from epochal_server.accounting import ledger
from epochal_server.alerts import watcher
from epochal_server.alerts.outbox import Sender
from epochal_server.audit import retention
from epochal_server.blobs import collector
from epochal_server.checkpoints import enforcement, undo
from epochal_server.histograms import copies, digests
from epochal_server.lifecycle import expiry, inputs, trash
from epochal_server.operations import keys
from epochal_server.operations.context import Context
from epochal_server.scalars.compactor import Compactor
from epochal_server.scalars.summaries import Summariser
from epochal_server.scheduling import preemption, starting
from epochal_server.scheduling.sweeps import controller
from epochal_server.search.results import Refresher

log = logging.getLogger(__name__)


@contextmanager
def running(ctx: Context) -> Iterator[None]:
    db, store, settings = ctx.db, ctx.store, ctx.settings
    lease, silent = settings.lease_seconds, settings.silence_seconds
    tasks: list[tuple[str, float, Callable[[], object]]] = [
        ("compactor", 0.25, Compactor(db).run_once),
        ("summariser", 0.5, Summariser(db).run_once),
        ("refreshing of results", 1.0, Refresher(db).run_once),
        ("digests of histograms", 1.0, partial(digests.catch_up, db)),
        ("copying and deleting of histograms", 0.5, partial(copies.catch_up, db)),
        ("collector", 1.0, partial(collector.collect, db, store)),
        ("settling of metrics", 1.0, partial(enforcement.settle_quiet, db, settings.settle_seconds)),
        ("making of room", 1.5, partial(undo.make_room, db, store)),
        ("renewal of download holds", settings.download_hold_seconds / 4, ctx.downloads.renew_holds),
        ("expiry of leases", min(lease / 10, 5.0), partial(expiry.expire_leases, db, lease)),
        ("silence check", min(silent / 4, 30.0), partial(expiry.give_up_silent, db, silent)),
        ("review of waiting jobs", 1.0, partial(starting.review_waiting, db)),
        ("preemption", 0.5, partial(preemption.preempt, db)),
        ("release of inputs", 1.0, partial(inputs.release_unneeded, db)),
        ("sweep controller", 0.5, partial(controller.advance_all, db)),
        ("count of live runs", 2.0, partial(ctx.send_interval.count, db)),
        ("booking of usage", 2.0, partial(ledger.book_ended, db)),
        ("purge", 1.0, partial(trash.purge_expired, db, settings.trash_seconds)),
        ("expiry of audit entries", 5.0, partial(retention.delete_old, db, settings.audit_days)),
        ("alert watcher", settings.alert_seconds, partial(watcher.look, db, store, settings)),
        ("alert sender", min(settings.alert_seconds, 2.0), Sender(db, settings).run_once),
        ("watch on the key", keys.WATCH_SECONDS, ctx.key_watcher.run_once),
        ("vacuum", 2.0, db.release_free_pages),
        ("space check", 10.0, store.log_warnings),
    ]
    with db.write() as session:
        expiry.extend_leases(session, lease)
    ctx.key_watcher.run_once()
    stop = threading.Event()
    threads = [threading.Thread(target=_repeat, args=(stop, *task), name=task[0], daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(timeout=10)


def _repeat(stop: threading.Event, name: str, interval: float, task: Callable[[], object]) -> None:
    failing = False
    while not stop.wait(interval):
        try:
            task()
        except Exception:
            if not failing:
                log.exception("The %s failed, and will keep trying.", name)
            failing = True
        else:
            failing = False
