"""What a Python can do on each GPU. Every check has a process of its own, so that an abort or a hang is reported."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from epochal._doctor.findings import Finding
from epochal._doctor.probes import probe
from epochal.protocol.nodes import Gpu

BUSY = "Another process holds the GPU. Try again when it has ended."
_SECONDS = 300
_TITLES = {"compute": "compute", "log": "log", "save": "save and restore", "fork": "forked loader"}
_REMEDIES = {
    "built without CUDA": "Install a CUDA build of torch in that Python.",
    "driver on your system is too old|insufficient": "Upgrade the driver, or install a torch built for an older CUDA.",
    "no kernel image": "Install a build of torch that supports this GPU.",
    "out of memory|busy or unavailable": BUSY,
    "shared memory|shm|Bus error": "Give /dev/shm more room; in Docker, that is --shm-size.",
    "No space left": "Make room in the folder for temporary files.",
}
_OTHERWISE = "See whether `nvidia-smi` works, and whether this user may open /dev/nvidia*."
_A_FAULT = "This is a fault in Epochal. Please report it, with this output."


def check(python: Path, gpu: Gpu | None) -> Iterator[Finding]:
    """All the checks, on the CPU if `gpu` is None. The others are tried only if it can compute there."""
    yield (first := run(python, gpu, "compute"))
    if first.status == "ok":
        yield from (run(python, gpu, name) for name in _TITLES if name != "compute")


def run(python: Path, gpu: Gpu | None, name: str) -> Finding:
    title = f"{f'GPU {gpu.index}' if gpu else 'CPU'}: {_TITLES[name]}"
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("EPOCHAL_", "RANK", "WORLD_"))}
    with tempfile.TemporaryDirectory(prefix="epochal-") as scratch, tempfile.TemporaryFile() as output:
        own = {"EPOCHAL_HOME": scratch, "EPOCHAL_MODE": "offline", "EPOCHAL_SYSTEM_SECONDS": "0"}
        command = [str(python), probe.__file__, name, "cuda" if gpu else "cpu"]
        environment = inherited | own | {"CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else ""}
        child = subprocess.Popen(
            command, env=environment, cwd=scratch, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        try:
            code = child.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            return Finding(title, "failed", f"It hung for {_SECONDS} s.", "Look for Xid errors in `dmesg`.")
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # A process that is stuck in the driver does not die.
                child.wait(5)
        output.seek(0)
        text = output.read().decode(errors="replace")
    found = re.search(r"^found: (.*)", text, re.MULTILINE)
    if found and code in (0, probe.MISSING):
        return Finding(title, "skipped" if code else "ok", found[1].strip())
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text)), None)
    otherwise = _A_FAULT if name != "compute" else _OTHERWISE if gpu else "Install torch again in that Python."
    return Finding(title, "failed", _cause(code, text), remedy or otherwise)


def _cause(code: int, output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip() and not line.startswith("epochal: ")]
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception): |what\(\):", line)]
    ending = f"It died of {signal.strsignal(-code)} ({-code})" if code < 0 else "It failed"
    return ": ".join([ending, *(errors or lines)[-1:]])[:300].rstrip(".") + "."
