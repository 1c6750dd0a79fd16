"""A real training loop whose steps take about a millisecond, logging its loss tensor at each, beside no tracking."""

import statistics
import time
from collections.abc import Callable

import epochal
from benchmarks.harness import installation, report

STEPS = 1000
PAIRS = 20


def training_loop(width: int) -> Callable[[int, epochal.Run | None], float]:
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


def compare(train: Callable[[int, epochal.Run | None], float], steps: int, pairs: int) -> tuple[float, list[float]]:
    """Plain and tracked stretches alternate, so that a drifting machine favours neither."""
    plain, slowdowns = [train(steps, None)], []
    for _ in range(pairs):
        with epochal.init(project="overhead") as run:
            run.flush()
            tracked = train(steps, run)
        plain.append(train(steps, None))
        slowdowns.append(100 * (tracked / statistics.mean(plain[-2:]) - 1))
    return statistics.median(plain), slowdowns


def measure() -> None:
    loops = [training_loop(width) for width in range(256, 2049, 128)]
    train = min(loops, key=lambda loop: abs(min(loop(50, None), loop(50, None)) - 1e-3))
    with installation():
        for steps, pairs in ((STEPS, PAIRS), (10 * STEPS, 3)):
            step, slowdowns = compare(train, steps, pairs)
            low, middle, high = statistics.quantiles(slowdowns, method="inclusive")
            result = (
                f"{middle:+.1f}% on {step * 1e3:.2f} ms steps; quartiles {low:+.1f}% and {high:+.1f}% of {pairs} pairs"
            )
            report(f"Training loop of {steps:,} steps, logging each", result, "2% slower", middle <= 2)
