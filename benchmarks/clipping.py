"""`clip_gradients` beside torch's `clip_grad_norm_`, on one thread."""

import statistics
from functools import partial

import torch
from torch import nn

from benchmarks.harness import heading, report, timed
from epochal_worker.training import clip_gradients


def main() -> None:
    torch.set_num_threads(1)
    heading()
    for layers, width in ((3, 256), (30, 256), (12, 1024)):
        parameters = list(nn.Sequential(*(nn.Linear(width, width) for _ in range(layers))).parameters())
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        ours = partial(clip_gradients, parameters, global_norm=1)
        theirs = partial(nn.utils.clip_grad_norm_, parameters, 1)
        ratio = statistics.median(timed(ours) / timed(theirs) for _ in range(301))
        work = f"`clip_gradients(global_norm=1)`, {layers} layers of {width}"
        report(work, f"{ratio:.2f} of the time of `clip_grad_norm_`", "at most 1.1", ratio <= 1.1)


if __name__ == "__main__":
    main()
