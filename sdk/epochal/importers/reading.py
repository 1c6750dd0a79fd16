"""Opens a source's files and hands each to the reader of its format."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from epochal import _config
from epochal.importers import delimited, structured
from epochal.importers.events import EventReader
from epochal.importers.report import Advance
from epochal.importers.rows import Options
from epochal.importers.sources import Source
from epochal.importers.staging import NoMetricsError, Stage, UnreadableError
from epochal.importers.wandb.folder import Folder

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


def inputs(source: Source) -> list[Path]:
    """Every file that reading the source opens."""
    if source.kind == "wandb":
        return source.files + [path for log in source.files for _, path in Folder(log).listing() if path]
    return source.files + _lightning_config(source)


@contextmanager
def staged(source: Source, options: Options, advance: Advance = lambda _: None) -> Iterator[Stage]:
    """All that the source holds. Raises UnreadableError or OSError."""
    with tempfile.TemporaryFile() as scratch:
        stage = Stage(scratch, source.files[-1].stat().st_mtime)
        if source.kind == "wandb":
            from epochal.importers.wandb import runs

            runs.read(source.files, lambda path: _open(path, advance), stage)
        else:
            _read_files(source, stage, options, advance)
        yield stage


def _open(path: Path, advance: Advance) -> "io.BufferedReader[_Watched]":
    return io.BufferedReader(_Watched(path, advance), 1 << 18)


def _read_files(source: Source, stage: Stage, options: Options, advance: Advance) -> None:
    events = EventReader(stage) if source.kind == "events" else None
    for path in source.files:
        with _open(path, advance) as file:
            if events:
                events.read(file, path.name)
            elif source.kind == "parquet":
                structured.read_parquet(file, stage, options)
            else:
                _read_text(file, source, stage, options)
    for path in _lightning_config(source):
        _read_lightning_config(path, stage)


def _read_text(file: "io.BufferedReader[_Watched]", source: Source, stage: Stage, options: Options) -> None:
    if not file.peek(1):
        raise NoMetricsError("It is empty.")
    if (encoding := _encoding(source.files[0])) == "cp1252":
        stage.note("It is not UTF-8, and was read as Windows-1252. If a name looks wrong, save it as UTF-8.")
    with io.TextIOWrapper(file, encoding, newline="") as text:
        try:
            _TEXT_READERS[source.kind](text, stage, options)
        except UnicodeError:
            raise UnreadableError("It is not UTF-8 or UTF-16 text, or is damaged. Save it as UTF-8.") from None
        except RecursionError:
            raise UnreadableError("It is nested too deeply to be a log of metrics.") from None


def _encoding(path: Path) -> str:
    """Blocks of ASCII fit every candidate, and are left out to save memory."""
    with path.open("rb") as file:
        sample = b"".join(block for block in iter(lambda: file.read(4096), b"") if not block.isascii())
    # With no chunk to judge, it takes the first that decodes. Judged as prose, UTF-8 logs can lose to Windows-1252.
    found = from_bytes(sample, steps=1, chunk_size=0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    return found.encoding if found and found.encoding != "utf_8" else "utf-8-sig"


def _lightning_config(source: Source) -> list[Path]:
    path = source.origin.parent / "hparams.yaml"
    return [path] if source.origin.name == "metrics.csv" and path.is_file() else []


def _read_lightning_config(path: Path, stage: Stage) -> None:
    try:
        config = _config.to_json(YAML(typ="safe", pure=True).load(path))
    except (YAMLError, OSError, ValueError, TypeError, RecursionError):
        stage.note(f"Skipped {path.name}, which is not a plain YAML mapping.")
        return
    for run in stage.runs.values():
        run.config |= config
