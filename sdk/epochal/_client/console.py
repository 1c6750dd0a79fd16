"""The output of several nodes as one text."""

import re

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")
_LONGEST_LINE = 1 << 16


class Lines:
    """Takes the nodes' pieces as they came, and gives whole lines that say whose they are."""

    def __init__(self) -> None:
        self._unfinished: dict[int, str] = {}

    def feed(self, node: int, piece: str) -> str:
        text = self._unfinished.pop(node, "") + piece
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        if len(text) - end > _LONGEST_LINE:
            text, end = f"{text}\n", len(text) + 1
        if text[end:]:
            self._unfinished[node] = text[end:]
        return "".join(line if line == "\r" else f"[node {node}] {line}" for line in _LINE.findall(text[:end]))

    def finish(self) -> str:
        return "".join(self.feed(node, "\n") for node in sorted(self._unfinished))
