"""Logged texts. Each is a file, and a label may come at every step, so the later ones of a name share files."""

import time
from collections import Counter

import epochal

FREE_TEXTS = 1000
_SECONDS = 10
_MOST_CHARS = 2**18


class Texts:
    def __init__(self, run: "epochal.Writer") -> None:
        self._run = run
        self._counts: Counter[str] = Counter()
        self._last: dict[str, str] = {}
        self._held: dict[str, list[tuple[int, str]]] = {}
        self._chars, self._written = 0, time.monotonic()

    def add(self, name: str, text: str, step: int | None, at_once: bool) -> None:
        """Nothing is held back `at_once`, for a process that may be killed when its task returns."""
        self._counts[name] += 1
        if self._counts[name] > FREE_TEXTS and self._last.get(name) == text:
            return
        self._last[name] = text
        if at_once or step is None or self._counts[name] <= FREE_TEXTS:
            self._run.log_text(name, text, step)
            return
        if self._chars + len(text) > _MOST_CHARS:
            self.write()
        self._held.setdefault(name, []).append((step, text))
        self._chars += len(text) + 20

    def write(self, only_if_due: bool = False) -> None:
        if only_if_due and time.monotonic() - self._written < _SECONDS:
            return
        held, self._held, self._chars, self._written = self._held, {}, 0, time.monotonic()
        for name, texts in held.items():
            whole = texts[0][1] if len(texts) == 1 else "\n".join(f"Step {step}: {text}" for step, text in texts)
            self._run.log_text(name, whole, texts[-1][0])
