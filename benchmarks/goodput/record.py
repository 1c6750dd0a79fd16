"""What a training's own record says: which steps were kept, and what each fault cost."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Line = dict[str, Any]


@dataclass(frozen=True)
class Fault:
    kind: str
    cost: float
    """From the end of the last step that was kept to the start of the next."""
    downtime: float
    """From the fault to the start of the next launch's first step."""


class Record:
    def __init__(self, folder: Path) -> None:
        path = folder / "record.jsonl"
        text = path.read_text() if path.exists() else ""
        lines: list[Line] = [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]
        self.steps = [line for line in lines if "step" in line]
        self.struck = [line for line in lines if "fault" in line]
        self.kept: list[Line] = []
        for line in self.steps:
            del self.kept[line["step"] - 1 :]
            self.kept.append(line)
        self.kept = [line for line in self.kept if line["is_sound"]]

    def faults(self) -> list[Fault]:
        """Those that it has recovered from. Faults with no kept step between them share the cost."""
        launches = {line["launch"]: line["began"] for line in reversed(self.steps)}
        found = []
        for line in self.struck:
            after = next((step["began"] for step in self.kept if step["began"] > line["time"]), None)
            restart = min((began for began in launches.values() if began > line["time"]), default=None)
            if after and restart and after >= restart:
                first = self.steps[0]["began"]
                before = max((step["time"] for step in self.kept if step["time"] < line["time"]), default=first)
                sharing = sum(before <= other["time"] <= after for other in self.struck)
                found.append(Fault(line["fault"], (after - before) / max(sharing, 1), restart - line["time"]))
        return found

    @property
    def kept_seconds(self) -> float:
        return float(sum(line["time"] - line["began"] for line in self.kept))

    def goodput(self, began: float) -> float:
        return self.kept_seconds / float(self.steps[-1]["time"] - began)

    def between_faults(self) -> float:
        """The share of the time in steps while nothing goes wrong. The rest is saving and tracking."""
        faults = sum(fault.cost for fault in self.faults())
        return self.kept_seconds / float(self.steps[-1]["time"] - self.steps[0]["began"] - faults)
