"""What an import tells its user: its progress, and at the end what it took and what it skipped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from epochal import ApiError
from epochal._config import valid_text
from epochal.importers.staging import UnreadableError

Advance = Callable[[int], None]


class Meter(Protocol):
    def next(self, name: str, number: int, total: int) -> None:
        """Work on a source begins. They are numbered from 1."""

    def phase(self, verb: str, total: int | None) -> Advance:
        """A part of the work on that source begins."""


@dataclass(frozen=True)
class Sent:
    id: str
    name: str
    project: str
    series: int
    points: int
    new: int
    replaced: bool
    files: int = 0
    """Media and saved files."""
    new_files: int = 0
    histograms: int = 0
    new_histograms: int = 0


@dataclass(frozen=True)
class Note:
    source: str
    text: str


@dataclass
class Report:
    runs: list[Sent] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    failed: list[Note] = field(default_factory=list)

    def took(self, source: str, run: Sent) -> None:
        self.runs.append(run)
        if run.replaced:
            self.note(
                source,
                f"It no longer begins with what was imported, so {run.id} was imported anew. What it had is"
                " rewound, and kept.",
            )

    def note(self, source: str, text: str) -> None:
        self.notes.append(Note(valid_text(source), valid_text(text)))

    def fail(self, source: str, text: str) -> None:
        self.failed.append(Note(valid_text(source), valid_text(text)))

    @contextmanager
    def containing(self, source: str) -> Iterator[None]:
        """Records what stops one run. Lets through what would stop them all: a server that is gone, or a bad token."""
        try:
            yield
        except ApiError as error:
            if error.status == 401:
                raise
            if error.code == "trashed":
                self.note(source, f"Skipped. {error}")
            else:
                self.fail(source, str(error))
        except UnreadableError as error:
            self.fail(source, str(error))
        except ConnectionError:
            raise
        except (OSError, ValueError) as error:
            self.fail(source, f"It cannot be read: {error}")
