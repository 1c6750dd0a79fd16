"""Watches a script, and keeps its lease, while C code there holds the GIL. It ends once the script speaks again."""

import os
import select
from functools import partial
from pathlib import Path

import psutil

from epochal import _masking
from epochal._notices import Notices
from epochal._settings import Settings
from epochal._spool.client import SpoolClient
from epochal._spool.recorder import Recorder
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool, read_meta
from epochal._stalls import progress, script
from epochal._stalls.judging import Judge
from epochal._stalls.sentinel import FROZEN_SECONDS
from epochal._stalls.watching import Watcher
from epochal._transport import Transport

_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)


def main(their_spool: str, pid: str) -> None:
    theirs, process = Path(their_spool), psutil.Process(int(pid))
    meta, folder = read_meta(theirs), theirs / progress.FOLDER
    if meta.attempt is None:
        return
    _masking.learn({})
    own = Meta(url=meta.url, run=meta.run, project=meta.project, attempt=meta.attempt, parent=meta.writer)
    spool, notices = Spool.create(theirs.parents[2], own), Notices(silent=True)
    sender = Sender(SpoolClient(spool, Transport(meta.url), notices), beats=True)
    recorder, judge = Recorder(spool, sender, notices), Judge(Settings().stall_seconds)
    watcher = Watcher(folder, recorder, judge, partial(script.stacks_here, folder, process.pid, Path.cwd()))
    try:
        judge.advance(watcher.pulse(), 0)
        judge.idle = FROZEN_SECONDS
        while not select.select([0], [], [], 0.5)[0] and process.status() not in _NOT_RUNNING:
            watcher.look()
        if select.select([0], [], [], 0)[0] and os.read(0, 1):
            watcher.decide(watcher.pulse().model_copy(update={"marks": -1}))
    finally:
        recorder.close()
        sender.wait(2)
        sender.close()
        spool.remove() if spool.is_empty else spool.close()
