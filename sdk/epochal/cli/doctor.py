"""Saying what works on this host."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from rich.text import Text
from typer import Exit

from epochal import UsageError, _gpus, _home
from epochal._doctor import connection, exposure, storage
from epochal._doctor import devices as device_checks
from epochal._doctor.findings import Finding
from epochal._files import format_size
from epochal._transport import Transport
from epochal.cli import output
from epochal.cli.arguments import JsonFlag
from epochal.cli.services import DevicesOption, PythonOption, find_python
from epochal.protocol.nodes import Gpu

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}


def doctor(python: PythonOption = None, devices: DevicesOption = None, as_json: JsonFlag = False) -> None:
    """Check the server, the token, the spool and each GPU from this host, and say how to mend what fails.

    It exits with 1 if a check fails.
    """
    findings = []
    for finding in _check(find_python(python), _gpus.discover(devices)):
        findings.append(finding)
        if not as_json:
            status = Text(f"{finding.status:8}", _COLOURS[finding.status])
            output.console().print(status + output.plain(f"{finding.check:24} {finding}"), soft_wrap=True)
    if as_json:
        output.print_json([asdict(finding) for finding in findings])
    raise Exit(any(finding.status == "failed" for finding in findings))


def _check(python: Path, gpus: list[Gpu]) -> Iterator[Finding]:
    try:
        transport = Transport()
    except UsageError as error:
        yield Finding("server", "failed", str(error))
    else:
        yield from (found := list(connection.check(transport)))
        if all(finding.status != "failed" for finding in found):
            yield connection.check_uploads(transport)
            yield connection.check_way(transport)
            if "work" in transport.call("GET", "/auth/me", patience=3)["scopes"]:
                yield exposure.check(transport.token)
    yield from storage.check(_home.home())
    yield from _discovery(gpus)
    targets: list[Gpu | None] = [*gpus] or [None]
    for gpu in targets:
        yield from device_checks.check(python, gpu)


def _discovery(gpus: list[Gpu]) -> Iterator[Finding]:
    version, trouble = _gpus.driver()
    if trouble:
        remedy = "After an upgrade of the driver, restart the host. In Docker, add --gpus all."
        yield Finding("GPUs", "failed", f"NVIDIA's driver does not work: {trouble}.", remedy)
    elif not version:
        yield Finding("GPUs", "skipped", "This host has no NVIDIA driver, so the CPU is checked instead.")
    elif not gpus:
        remedy = "See `nvidia-smi -L`, and CUDA_VISIBLE_DEVICES."
        yield Finding("GPUs", "warning", f"Driver {version} shows none, so the CPU is checked instead.", remedy)
    busy = _gpus.occupied(gpus)
    for gpu in gpus:
        detail = f"{gpu.name}, {format_size(gpu.memory)}, {gpu.uuid}, driver {version}."
        if gpu.index in busy:
            yield Finding(f"GPU {gpu.index}", "warning", detail, "A process holds it, so a new job waits for it.")
        else:
            yield Finding(f"GPU {gpu.index}", "ok", detail)
