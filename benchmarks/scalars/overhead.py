"""A real training loop whose steps take about a millisecond, logging its loss tensor at each, beside no tracking."""

import statistics
import threading
import time
import timeit
from collections.abc import Callable

import epochal
from benchmarks.harness import installation, report

STEPS = 1200
PAIRS = 20
Train = Callable[[int, epochal.Run | None], float]


def training_loop(width: int) -> Train:
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, labels = torch.randn(256, 64), torch.randint(10, (256,))

    def train(steps: int, run: epochal.Run | None) -> float:
        start = time.perf_counter()
        for step in range(steps):
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            if run:
                run.log({"loss": loss, "lr": 0.01}, step)
        return (time.perf_counter() - start) / steps

    return train


def whole_stretches(train: Train) -> list[float]:
    """Slowdowns in percent, of stretches with a run open against those before and after with none."""
    plain, slowdowns = [train(STEPS, None)], []
    for _ in range(PAIRS):
        with epochal.init(project="overhead") as run:
            run.flush()
            tracked = train(STEPS, run)
        plain.append(train(STEPS, None))
        slowdowns.append(100 * (tracked / statistics.mean(plain[-2:]) - 1))
    return slowdowns


def in_parts(train: Train, steps: int) -> tuple[float, float, float]:
    """A step's seconds, what `log` adds in percent, and the CPU time of the SDK's threads in percent of the loop's.

    A shared machine drifts by more than the target within a second, so blocks of ten steps alternate here. The
    threads run throughout, and all their time is counted as if it held the loop up.
    """
    with epochal.init(project="overhead") as run:
        run.flush()
        others, start = time.process_time() - time.thread_time(), time.perf_counter()
        pairs = [(train(10, None), train(10, run)) for _ in range(steps // 10)]
        background = (time.process_time() - time.thread_time() - others) / (time.perf_counter() - start)
    inline = statistics.median(tracked / plain - 1 for plain, tracked in pairs)
    return statistics.median(plain for plain, _ in pairs), 100 * inline, 100 * background


def reading_flags() -> None:
    """Many short rounds alternate, and each flag's fastest counts."""
    with epochal.init(project="overhead", save_every="1h") as run:
        timers = [timeit.Timer(f"run.{flag}", globals={"run": run}) for flag in ("should_save", "should_stop")]
        rounds = [[timer.timeit(2000) / 2000 for timer in timers] for _ in range(300)]
    save, stop = (min(times) * 1e9 for times in zip(*rounds, strict=True))
    report("Reading `should_save`", f"{save:.0f} ns; `should_stop` {stop:.0f} ns", "no more", save <= stop)


def watching(train: Train, seconds: float = 15) -> tuple[float, float]:
    """What watching for stalls adds, in percent of a step: the counts in the loop, and its threads' CPU time."""

    def cpu_seconds() -> float:
        own = [thread for thread in threading.enumerate() if thread.name in ("epochal-progress", "epochal-stalls")]
        assert len(own) == 2
        return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0)) for thread in own)

    with epochal.init(project="overhead") as run:
        run.flush()
        used, start, steps = cpu_seconds(), time.monotonic(), 0
        loop = time.thread_time()
        while time.monotonic() - start < seconds:
            train(100, run)
            steps += 100
        step = (time.thread_time() - loop) / steps
        threads = (cpu_seconds() - used) / (time.monotonic() - start)
        # `log` counts nothing. Each of the two flags counts its reads.
        counting = timeit.Timer("run._progress.reads += 1; " * 2, timer=time.thread_time, globals={"run": run})
        return 100 * counting.timeit(10**6) / 10**6 / step, 100 * threads


def measure() -> None:
    loops = [training_loop(width) for width in range(256, 2049, 128)]
    train = min(loops, key=lambda loop: abs(min(loop(50, None), loop(50, None)) - 1e-3))
    with installation():
        reading_flags()
        for steps in (3_000, 30_000):
            step, inline, background = in_parts(train, steps)
            total = inline + background
            result = f"{total:+.1f}% on {step * 1e3:.2f} ms steps: {inline:+.1f}% `log`, {background:.1f}% threads"
            report(f"Training loop, logging each of {steps:,} steps", result, "2% slower", total <= 2)
        inline, threads = watching(train)
        result = f"{inline + threads:.2f}%: {inline:.2f}% in the loop, {threads:.2f}% threads"
        report("Watching that loop for stalls, by CPU time", result, "0.5% slower", inline + threads < 0.5)
        low, middle, high = statistics.quantiles(whole_stretches(train))
        result = f"median {middle:+.1f}%, quartiles {low:+.1f}% and {high:+.1f}%"
        report(f"The same by the wall clock alone, {PAIRS} pairs of {STEPS:,} steps", result, "2% slower", middle <= 2)
