"""What saving costs the training script: time blocked beside `torch.save`, bytes stored and sent, and memory."""

import os
import socket
import socketserver
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import torch
from torch import nn

import epochal
from benchmarks.harness import MB, Growth, Server, heading, installation, report, timed
from epochal._state.snapshot import Snapshot


def training_state(device: str) -> tuple[dict[str, Any], int]:
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(24))).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 1024, device=device)).sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}, 3 * sum(p.nbytes for p in model.parameters())


def blocking(folder: Path, device: str, target: float) -> None:
    state, size = training_state(device)
    ours, theirs = [], []
    with epochal.init(project="saving", policy={"last": 1}) as run:
        for step in range(7):
            state["optimizer"].step()
            if device == "cuda":
                torch.cuda.synchronize()
            dicts = {name: part.state_dict() for name, part in state.items()}
            theirs.append(timed(partial(torch.save, dicts, folder / f"{step}.pt")))
            (folder / f"{step}.pt").unlink()
            ours.append(timed(partial(run.save, state, step)))
            run.flush()
    blocked, peer = statistics.median(ours), statistics.median(theirs)
    ratio = blocked / peer
    result = (
        f"{blocked * 1e3:.0f} ms, {ratio:.2f} of `torch.save`'s {peer * 1e3:.0f} ms;"
        f" the first, which allocates its buffer, {ours[0] * 1e3:.0f} ms"
    )
    report(f"`save` blocks, {size / MB:.0f} MB on {device}, median of 7", result, f"at most {target}", ratio <= target)


def checking_for_nan() -> None:
    """Saves with the check and without it take turns."""
    state, size = training_state("cpu")
    blocked: dict[bool, list[float]] = {True: [], False: []}
    scan, scans = Snapshot.nan_tensors, []

    def timed_scan(taken: Snapshot) -> list[str]:
        scans.append(timed(partial(scan, taken)))
        return []

    with epochal.init(project="saving", policy={"last": 1}) as run:
        for step in range(31):
            with patch.object(Snapshot, "nan_tensors", timed_scan if step % 2 else lambda _: []):
                blocked[bool(step % 2)].append(timed(partial(run.save, state, step)))
                run.flush()
    checked, unchecked = statistics.median(blocked[True]), statistics.median(blocked[False][1:])
    result = (
        f"{checked * 1e3:.0f} ms, {checked / unchecked:.2f} of {unchecked * 1e3:.0f} ms without;"
        f" the check takes {statistics.median(scans) * 1e3:.0f} ms in the background"
    )
    report(
        f"`save` blocks with the NaN check, {size / MB:.0f} MB, median of 15", result, "1.0", checked < 1.1 * unchecked
    )


def memory_of_saves() -> None:
    state, size = training_state("cpu")
    with epochal.init(project="saving", policy={"last": 1}) as run:
        run.flush()
        with Growth() as growth:
            for step in range(8):
                run.save(state, step)
            run.flush()
    result = f"+{growth.bytes / MB:.0f} MB, {growth.bytes / size:.2f} times the state"
    report("Client memory, 8 saves back to back", result, "at most 2 copies", growth.bytes <= 2 * size)


@contextmanager
def counting_relay(server: Server) -> Iterator[tuple[str, list[int]]]:
    """An address that leads to the server, and the sizes of all that clients send through it."""
    sent: list[int] = []

    def pump(source: socket.socket, target: socket.socket, sizes: list[int]) -> None:
        with suppress(OSError):
            while data := source.recv(2**20):
                sizes.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as upstream:
                threading.Thread(target=pump, args=(upstream, self.request, []), daemon=True).start()
                pump(self.request, upstream, sent)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}", sent
        relay.shutdown()


def sharing(server: Server) -> None:
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(20)))
    model[:18].requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters())
    with counting_relay(server) as (url, sent):
        os.environ["EPOCHAL_URL"] = url
        with epochal.init(project="sharing") as run:
            for step in range(10):
                optimizer.zero_grad()
                model(torch.randn(8, 1024)).square().mean().backward()
                optimizer.step()
                run.save({"model": model}, step)
        saved = epochal.Client().run(run.id).checkpoints()
    assert len({checkpoint.files[0]["sha256"] for checkpoint in saved}) == 10, "each save must differ"
    one = saved[-1].size
    stored, wire = server.stored_bytes() / one, sum(sent) / one
    result = f"{stored:.2f} checkpoints on disk, {wire:.2f} on the wire"
    report("Ten weights-only saves, 90% frozen", result, "at most 2.1", max(stored, wire) <= 2.1)


def outage(server: Server) -> None:
    values = {f"metric{index}": float(index) for index in range(10)}
    readings = []
    with epochal.init(project="outage") as run:
        run.flush()
        server.kill()
        for step in range(1_000_000):
            run.log(values, step)
            if step % 100_000 == 99_999:
                readings.append(psutil.Process().memory_info().rss)
        server.start()
        server.wait_until_up()
    count = sum(summary["count"] for name, summary in epochal.Client().run(run.id).summary.items() if name in values)
    growth = max(readings) - readings[0]
    result = f"+{growth / MB:.0f} MB after the first 100,000; {count:,} points arrived afterwards"
    report("Client memory, a million `log` calls with no server", result, "flat", growth < 16 * MB and count == 10**7)


def main() -> None:
    heading()
    with installation() as (server, folder):
        memory_of_saves()
        blocking(folder, "cpu", 1 / 2)
        checking_for_nan()
        if torch.cuda.is_available():
            blocking(folder, "cuda", 1 / 20)
        outage(server)
    with installation() as (server, _):
        sharing(server)


if __name__ == "__main__":
    main()
