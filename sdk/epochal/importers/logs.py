"""Imports the logs that were found on disk, one after another."""

import os
import re
import time
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from epochal._config import valid_text
from epochal._transport import Transport
from epochal.importers import media, reading, receipts, sending
from epochal.importers.receipts import Receipt
from epochal.importers.report import Meter, Report, Sent
from epochal.importers.rows import Options
from epochal.importers.sources import Found, Source
from epochal.importers.staging import NoMetricsError, Stage, StagedRun
from epochal.protocol import limits

_CLOCK_TICK_SECONDS = 2
"""A file written this recently could change again and keep its time, on the file systems with the coarsest clocks."""


@dataclass(frozen=True)
class LogImport:
    transport: Transport
    project: str | None
    """Without one, the log says."""
    options: Options
    max_file_size: int
    recheck: bool
    report: Report
    meter: Meter

    def take(self, path: Path, found: Found) -> None:
        for number, source in enumerate(found.sources, 1):
            self.meter.next(source.name, number, len(found.sources))
            where = _shown(source.origin if source.kind == "events" else source.files[0])
            with self.report.containing(where):
                try:
                    self._take(source, where)
                except NoMetricsError as error:
                    if path.is_file():
                        raise
                    self.report.note(where, f"Skipped. {error}")
        for skipped, why in found.skipped:
            self.report.note(_shown(skipped), f"Skipped. {why}")
        if others := found.others:
            kinds = ", ".join(f"{count:,} {suffix or 'with no suffix'}" for suffix, count in others.most_common(8))
            self.report.note(_shown(path), f"Skipped files that are not logs: {others.total():,} ({kinds}).")

    def _take(self, source: Source, where: str) -> None:
        stats = {str(path): path.stat() for path in reading.inputs(source)}
        facts = {path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()}
        settled = all(stat.st_mtime < time.time() - _CLOCK_TICK_SECONDS for stat in stats.values())
        key = (self.transport, self.project or "", str(source.origin))
        fingerprint = receipts.fingerprint(facts, astuple(self.options), self.max_file_size)
        if not self.recheck and (receipt := receipts.load(*key, fingerprint)):
            self.report.runs += [sent for sent, _ in receipt.runs]
        else:
            receipt = Receipt(fingerprint=fingerprint)
            advance = self.meter.phase("Reading", sum(stats[str(path)].st_size for path in source.files))
            with reading.staged(source, self.options, advance) as stage:
                if self._send(source, where, stage, receipt) and settled:
                    receipts.save(*key, receipt)
        for text in receipt.notes:
            self.report.note(where, text)

    def _send(self, source: Source, where: str, stage: Stage, receipt: Receipt) -> bool:
        """Returns whether every run was sent."""
        runs = {key: run for key, run in stage.runs.items() if not run.is_empty}
        advance = self.meter.phase("Sending", sum(r.count + len(r.items) + len(r.histograms) for r in runs.values()))
        for key, staged in runs.items():
            started, ended = stage.span(staged)
            project = self.project or staged.labels["project"]
            # A W&B run is the same wherever its folder has been copied.
            origin = b"wandb" if source.kind == "wandb" else os.fsencode(source.origin)
            target = sending.Target(
                id=sending.run_id(project, origin, key),
                project=project,
                name=re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", key or source.name)[-limits.LABEL_CHARS :],
                origin=valid_text(str(source.origin)),
                started=started,
                ended=ended,
            )
            target = replace(replace(target, **staged.labels), project=project)
            with self.report.containing(where):
                sent, run = sending.send(self.transport, target, stage, staged, advance)
                sent = self._send_files(sent, stage, staged) if staged.files else sent
                self.report.took(where, sent)
                receipt.add(sent, run)
        receipt.notes = stage.notes() + ([] if runs else ["It holds nothing to import, so it made no run."])
        return len(receipt.runs) == len(runs)

    def _send_files(self, sent: Sent, stage: Stage, staged: StagedRun) -> Sent:
        saved = media.SavedFiles(self.transport, sent.id, sent.project)
        sizes = {name: path.stat().st_size for name, path in staged.files.items() if name not in saved.logged_since}
        if large := {name: size for name, size in sizes.items() if size > self.max_file_size}:
            stage.note(media.too_large(large, self.max_file_size))
        wanted = [name for name in sizes if name not in large]
        advance, new = self.meter.phase("Copying the files of", sum(sizes[name] for name in wanted)), 0
        for name in wanted:
            new += saved.put(name, staged.files[name])
            advance(sizes[name])
        return replace(sent, files=sent.files + len(saved.held.keys() | wanted), new_files=sent.new_files + new)


def _shown(path: Path) -> str:
    with suppress(ValueError):
        path = path.relative_to(Path.cwd())
    return str(path)
