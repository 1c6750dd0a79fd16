"""Opens a source's files and hands each to the reader of its format."""

import codecs
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from epochal import _config
from epochal.importers import delimited, structured
from epochal.importers.events import EventReader
from epochal.importers.rows import Options
from epochal.importers.sources import Source
from epochal.importers.staging import NoMetricsError, Stage, UnreadableError

Advance = Callable[[int], None]
_TEXT_READERS = {"delimited": delimited.read, "lines": structured.read_lines, "document": structured.read_document}


class _Watched(io.FileIO):
    """Reports how many more bytes have been reached."""

    def __init__(self, path: Path, advance: Advance) -> None:
        super().__init__(path)
        self._advance, self._reached = advance, 0

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer) or 0
        if (more := self.tell() - self._reached) > 0:
            self._reached += more
            self._advance(more)
        return count


@contextmanager
def staged(source: Source, options: Options, advance: Advance = lambda _: None) -> Iterator[Stage]:
    """All that the source holds. Raises UnreadableError or OSError."""
    with tempfile.TemporaryFile() as scratch:
        stage = Stage(scratch, source.files[-1].stat().st_mtime)
        events = EventReader(stage) if source.kind == "events" else None
        for path in source.files:
            with io.BufferedReader(_Watched(path, advance), 1 << 18) as file:
                if events:
                    events.read(file, path.name)
                elif source.kind == "parquet":
                    structured.read_parquet(file, stage, options)
                else:
                    _read_text(file, source, stage, options)
        if source.place.name == "metrics.csv":
            _read_lightning_config(source.place.with_name("hparams.yaml"), stage)
        yield stage


def _read_text(file: "io.BufferedReader[_Watched]", source: Source, stage: Stage, options: Options) -> None:
    if not file.peek(1):
        raise NoMetricsError("It is empty.")
    wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", newline="") as text:
        try:
            _TEXT_READERS[source.kind](text, stage, options)
        except UnicodeError:
            raise UnreadableError("It is not UTF-8 or UTF-16 text, or is damaged. Save it as UTF-8.") from None
        except RecursionError:
            raise UnreadableError("It is nested too deeply to be a log of metrics.") from None


def _read_lightning_config(path: Path, stage: Stage) -> None:
    if not path.is_file():
        return
    try:
        config = _config.to_json(YAML(typ="safe", pure=True).load(path))
    except (YAMLError, OSError, ValueError, TypeError, RecursionError):
        stage.note(f"Skipped {path.name}, which is not a plain YAML mapping.")
        return
    for run in stage.runs.values():
        run.config |= config
