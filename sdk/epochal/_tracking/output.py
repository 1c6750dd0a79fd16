"""Where a writer's records go: to a spool, or nowhere."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from threading import Thread
from time import time

from pydantic import ValidationError

from epochal._errors import CheckpointError, EpochalError, SpoolError
from epochal._histograms import pending
from epochal._notices import Notices, warn
from epochal._settings import Settings
from epochal._spool import sync
from epochal._spool.recorder import Recorder
from epochal._spool.records import Kind
from epochal._spool.sender import Sender
from epochal._spool.spool import Spool
from epochal._spool.staging import LoggedFile, stage_media
from epochal._threads import start_thread
from epochal._tracking.alerting import Alerts
from epochal._tracking.description import Description
from epochal._tracking.points import Points, read_step
from epochal._transport import needs_an_admin, route
from epochal.protocol.base import describe_errors
from epochal.protocol.batch import NO_STEP
from epochal.protocol.bins import Entry
from epochal.protocol.files import MediaKind
from epochal.protocol.uses import RecordUse

Content = Callable[[], Iterable[LoggedFile]]
"""Gives an item's files, at least one, or raises ValueError with the reason."""
_MEDIA_UNSYNCED_SECONDS = 2


class Output:
    """This one keeps nothing. A run has it when disabled, on every rank but 0, and after its end."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self.description: Description | None = None
        self.alerts: Alerts | None = None

    def drain(self, send: bool = True) -> None:
        """Move the points out of memory."""
        self.points.rows.items.clear()

    def add_media(self, kind: MediaKind, name: str, step: object, content: Content, replace: bool = False) -> None:
        """Copy an item, such as a text or a list of images, to the spool."""

    def add_use(self, use: RecordUse) -> None:
        """Record that the run has read a checkpoint or an artifact."""

    def add_histogram(self, name: str, values: object, step: object, edges: object) -> None:
        """Bin the values, and keep the bins for the spool."""

    def report(self) -> None:
        """Record what has changed about the attempt, such as its config."""

    def flush(self, timeout: float) -> bool:
        return False

    def end(self, error: BaseException | None) -> None:
        """Write the last records."""

    def close(self) -> EpochalError | None:
        """Deliver what is left. Returns the error to raise, if anything was lost."""
        return None

    def disown(self) -> None:
        """Leave the console and the other ranks alone, as a forked child must."""


class SpoolOutput(Output):
    def __init__(self, points: Points, spool: Spool, sender: Sender | None) -> None:
        super().__init__(points)
        self.spool, self.sender = spool, sender
        self.notices = sender.client.notices if sender else Notices()
        self.histograms = pending.Pending()
        self.recorder = Recorder(spool, sender, self.notices, points.take, self.histograms.take)
        self.description: Description = Description(self.recorder, points.drop)
        self.alerts: Alerts = Alerts(self.recorder, points.drop)
        self._syncing: Thread | None = None
        self.recorder.on_tick += [self.description.record, self.alerts.release, self._sync_waiting_media]
        self.recorder.before_checkpoint = self.description.record

    def drain(self, send: bool = True) -> None:
        self.recorder.drain(send)

    def add_media(self, kind: MediaKind, name: str, step: object, content: Content, replace: bool = False) -> None:
        try:
            number = None if step is None else read_step(step)
            record = stage_media(
                self.spool.media,
                content(),
                kind=kind,
                name=name,
                step=number,
                **({"replaces": True} if replace else {}),
            )
        except ValidationError as error:
            self.points.drop(repr(name)[:100], describe_errors(error.errors()).rstrip("."))
        except (OSError, ValueError) as error:
            self.points.drop(repr(name)[:100], str(error))
        else:
            self.recorder.record(Kind.MEDIA, record)

    def _sync_waiting_media(self) -> None:
        """It has a thread of its own, since a table's thousands of files would hold up the points."""
        media = self.spool.media
        if media.unsynced and not (self._syncing and self._syncing.is_alive()):
            is_stuck = not self.sender or self.sender.error
            if due := media.overdue(0 if is_stuck else _MEDIA_UNSYNCED_SECONDS):
                self._syncing = start_thread("sync", partial(media.sync, due))

    def add_use(self, use: RecordUse) -> None:
        self.recorder.record(Kind.USE, use)

    def add_histogram(self, name: str, values: object, step: object, edges: object) -> None:
        from epochal._histograms import binning

        try:
            number = NO_STEP if step is None else read_step(step)
            binned = binning.bin_all([values])[0] if edges is None else binning.binned_already(values, edges)
            self.histograms.admit(name)
        except (ValueError, TypeError, RuntimeError) as error:
            self.points.drop(repr(name)[:100], str(error).partition("\n")[0].rstrip("."))
        else:
            self.histograms.entries.append(Entry(name, number, round(time() * 1e6), binned))
            if len(self.histograms.entries) >= pending.FULL:
                self.drain()

    def flush(self, timeout: float) -> bool:
        self.settle()
        self.spool.log.sync()
        if not (self.sender and self.sender.wait(timeout, fresh=False)):
            self.spool.staging.sync()
            self.spool.media.sync()
            return False
        if timeout > 0:  # This only brings the summary up to date, and 0 means never to wait for the network.
            with suppress(EpochalError):
                address = route("runs", self.spool.meta.run, "scalars", "flush")
                self.sender.client.transport.call("POST", address, timeout=10)
        return True

    def settle(self) -> None:
        """Bring to the disk what is still in memory."""
        self.description.record()
        self.drain()
        if self.sender and not self.spool.meta.parent:
            sync.deliver_children(self.spool, self.sender)

    def end(self, error: BaseException | None) -> None:
        self.settle()

    def close(self) -> EpochalError | None:
        """An outage is no error, because the records stay in the spool."""
        spool, sender = self.spool, self.sender
        done = False
        try:
            self.recorder.close()
            if sender:
                with closing(sync.UploadBar(f"Sending run {spool.meta.run}")) as bar:
                    done = sender.wait(Settings().exit_timeout, tick=lambda: bar.update(sender))
        finally:
            if sender:
                sender.close()
                sender.client.transport.close()
                done = done or (sender.refusal is not None and spool.holds_only_its_ending)
            spool.remove() if done else spool.close()
            if not done:
                why = f"{sender.error or 'The server did not answer in time.'} " if sender else ""
                in_job = spool.meta.attempt is not None and not spool.meta.ends_attempt
                remedy = "The worker will send them." if in_job else "Send them with: epochal sync"
                warn(f"{why}Run {spool.meta.run} has records in {spool.folder}. {remedy}")
        if not done and (cause := spool.log.write_error):
            return SpoolError(f"Records are lost: the spool {spool.folder} cannot be written ({cause}).")
        if sender and sender.client.failures:
            return SpoolError(sender.client.failures[0])
        return (None if done else self.store_failure()) or self.recorder.loss

    def store_failure(self) -> CheckpointError | None:
        errors = self.sender.errors.copy() if self.sender else {}
        if needs_an_admin(error := errors.get("uploads")):
            return CheckpointError(f"A checkpoint could not be stored, and waits on this machine. {error}")
        if needs_an_admin(error := errors.get("records")):
            return CheckpointError(f"The run's records could not be stored, and wait on this machine. {error}")
        return None
