"""The `system/` series of each node of a job. The worker takes them, since a node may have no rank that records."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from epochal import Settings, UsageError
from epochal.internal import JobFolder, Notices, discover_gpus, sample_system, start_thread
from epochal_worker.job.console import Console
from epochal_worker.job.process import JobProcess


@contextmanager
def sampling(console: Console, job: JobFolder, process: JobProcess, variables: Mapping[str, str]) -> Iterator[None]:
    ended, seconds = threading.Event(), 0.0
    with suppress(ValueError, UsageError):
        seconds = float(variables.get("EPOCHAL_SYSTEM_SECONDS") or Settings().system_seconds)

    def log(values: dict[str, float]) -> None:
        console.log({name.replace("/", f"/node{job.node()}/", 1): value for name, value in values.items()})

    if seconds > 0:
        gpus = partial(discover_gpus, variables.get("CUDA_VISIBLE_DEVICES", ""))
        start_thread("system", partial(sample_system, log, seconds, job.code, Notices(), ended, gpus, process.memory))
    try:
        yield
    finally:
        ended.set()
