"""Hides secrets in a stream of output, even when one arrives in two pieces."""

import re
from collections.abc import Iterable


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({secret.strip() for secret in secrets} - {""}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._secrets)) or "(?!)")
        self._held = ""

    def feed(self, text: str) -> str:
        """What can be shown now. An ending that may begin a secret is held back."""
        text = self._held + text
        cut = min((self._possible_start(text, secret) for secret in self._secrets), default=len(text))
        for match in self._pattern.finditer(text):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = text[cut:]
        return self._pattern.sub("***", text[:cut])

    def finish(self) -> str:
        held, self._held = self._held, ""
        return self._pattern.sub("***", held)

    @staticmethod
    def _possible_start(text: str, secret: str) -> int:
        start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
        while start >= 0 and not secret.startswith(text[start:]):
            start = text.find(secret[0], start + 1)
        return len(text) if start < 0 else start
