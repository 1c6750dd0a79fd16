"""Warnings for the person who runs the script. They go through the logger `epochal`."""

import logging

_log = logging.getLogger("epochal")
_MOST = 100


def warn(message: str) -> None:
    _log.warning("epochal: %s", message)


class Notices:
    """Says each thing once, so that a training loop cannot flood the console."""

    def __init__(self, silent: bool = False) -> None:
        self._silent = silent
        self._said: set[str] = set()

    def warn(self, message: str, topic: str | None = None) -> None:
        topic = topic or message
        if not self._silent and topic not in self._said and len(self._said) < _MOST:
            self._said.add(topic)
            warn(message)

    def forget(self, topic: str) -> None:
        self._said.discard(topic)
