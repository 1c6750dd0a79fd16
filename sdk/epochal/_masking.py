"""Hides secrets in text, even when one arrives in two pieces."""

import os
import re
import sys
from collections.abc import Callable, Iterable

from epochal.protocol import secrets

_SHORTEST = 6
"""A secret that was only recognised, and is shorter than this, would garble too much else."""
_SHORTEST_LINE = 16


def recognised(values: Iterable[str]) -> set[str]:
    return {value for value in values if len(value) >= _SHORTEST}


def _with_lines(values: Iterable[str]) -> set[str]:
    """A key of several lines is also printed a line at a time, indented, or with its newlines escaped."""
    whole = {value.strip() for value in values}
    lines = (line.strip() for value in whole if "\n" in value for line in re.split(r"\n|\\n", value))
    return whole | {line for line in lines if len(line) >= _SHORTEST_LINE}


def distinct(values: Iterable[str]) -> list[str]:
    """Those that data holds only where it means them, unlike a password that is a word. The longest first."""
    values = set(values)
    found = (
        v
        for v in values | _with_lines(values)
        if len(v) >= 8 and not (v.isalpha() and len(v) < 20) and not v.isdecimal()
    )
    return sorted(found, key=len, reverse=True)


known: set[str] = set()
"""The secrets that this process has come across. It only grows."""


def learn(config: object) -> None:
    """From a config as JSON, and from the process's command line and environment."""
    found = [*secrets.in_config([config, dict(os.environ)]), *secrets.in_command(sys.orig_argv)]
    known.update(recognised(found))


def mask(text: str) -> str:
    return masker()(text)


def masker() -> Callable[[str], str]:
    """`mask`, prepared for many texts."""
    own = Masker(known)
    return lambda text: secrets.mask_shapes(own.whole(text))


class Masker:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values: list[str] = []
        self._pattern = re.compile("(?!)")
        self._held = ""
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        if new := _with_lines(list(values)).difference(self.values, [""]):
            self.values = sorted([*self.values, *new], key=len, reverse=True)
            self._pattern = re.compile("|".join(map(re.escape, self.values)))

    def feed(self, text: str) -> str:
        """What can be shown now. An ending that may begin a secret is held back."""
        text = self._held + text
        cut = min((self._possible_start(text, secret) for secret in self.values), default=len(text))
        for match in self._pattern.finditer(text):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = text[cut:]
        return self._pattern.sub("***", text[:cut])

    def finish(self) -> str:
        held, self._held = self._held, ""
        return self.whole(held)

    def whole(self, text: str) -> str:
        return self._pattern.sub("***", text) if self.values else text

    @staticmethod
    def _possible_start(text: str, secret: str) -> int:
        start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
        while start >= 0 and not secret.startswith(text[start:]):
            start = text.find(secret[0], start + 1)
        return len(text) if start < 0 else start
