"""Sending histograms as the SDK does."""

from epochal._histograms import binning
from epochal.protocol import bins
from tests.support.rest import ok, unique


def send(run, name, by_step, side=False):
    """A step's values may be binned already."""
    distinct = {id(values): values for values in by_step.values()}
    binned = {key: v if isinstance(v, bins.Bins) else binning.bin_all([v])[0] for key, v in distinct.items()}
    entries = [bins.Entry(name, step, 0, binned[id(values)], n) for n, (step, values) in enumerate(by_step.items(), 1)]
    params = {"writer": unique("w")} | ({} if side else {"attempt": run.attempt})
    return ok(run.api.post(f"{run.path}/histograms", params=params, content=bins.pack(entries)))
