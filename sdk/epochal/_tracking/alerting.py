"""A script's alerts. Those that come too fast wait, and go out as one that counts them."""

import secrets
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from epochal import _config, _masking
from epochal._spool.recorder import Recorder
from epochal._spool.records import Kind
from epochal._tracking.description import Drop, dropping
from epochal.protocol import limits
from epochal.protocol.base import without_controls
from epochal.protocol.describing import RaiseAlert

_SECONDS = 60
_BURST = 5


@dataclass
class Throttle:
    """For one level. A minute has room for a few alerts with different titles."""

    sent: dict[str, float] = field(default_factory=dict)
    """When each title of the last minute went out."""
    waiting: RaiseAlert | None = None

    def offer(self, alert: RaiseAlert, now: float) -> RaiseAlert | None:
        """Returns it, if it may go out now."""
        if self._admits(alert, now):
            return alert
        alert.count += self.waiting.count if self.waiting else 0
        self.waiting = alert
        return None

    def release(self, now: float, at_end: bool) -> RaiseAlert | None:
        if (alert := self.waiting) and (at_end or self._admits(alert, now)):
            self.waiting = None
            return alert
        return None

    def _admits(self, alert: RaiseAlert, now: float) -> bool:
        self.sent = {title: moment for title, moment in self.sent.items() if now - moment < _SECONDS}
        if alert.title in self.sent or len(self.sent) >= _BURST:
            return False
        self.sent[alert.title] = now
        return True


class Alerts:
    def __init__(self, recorder: Recorder, drop: Drop) -> None:
        self._recorder, self._drop = recorder, drop
        self._lock = threading.RLock()
        self._throttles: dict[str, Throttle] = {}

    def add(self, title: object, text: object, level: Any) -> None:
        with dropping(self._drop, f"the alert {str(title)[:100]!r}"):
            alert = RaiseAlert(
                key=secrets.token_hex(8),
                title=without_controls(_shortened(title, limits.LABEL_CHARS)),
                text=_shortened(text, limits.ALERT_CHARS).replace("\0", " "),
                level=level,
                count=1,
                time=datetime.now(timezone.utc),
            )
            with self._lock:
                self._record(self._throttles.setdefault(alert.level, Throttle()).offer(alert, time.monotonic()))

    def release(self, at_end: bool = False) -> None:
        with self._lock:
            for throttle in self._throttles.values():
                self._record(throttle.release(time.monotonic(), at_end))

    def _record(self, alert: RaiseAlert | None) -> None:
        if alert:
            self._recorder.record_at_once(Kind.ALERT, alert)


def _shortened(text: object, most: int) -> str:
    """It is masked first, or the cut could leave the start of a secret."""
    masked = _config.valid_text(_masking.mask(str(text)))
    return masked if len(masked) <= most else f"{masked[: most - 1]}…"
