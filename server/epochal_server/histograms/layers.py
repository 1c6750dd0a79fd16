"""The table of a watched model's layers, and what is wrong with each."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from epochal.protocol import bins as binary
from epochal.protocol.histograms import GRADIENTS, WEIGHTS, Layer, Verdict
from epochal_server.histograms import rows
from epochal_server.models import Histogram, HistogramSeries, Run

_PREFIXES = (GRADIENTS, WEIGHTS, "parameters/")
"""Imported runs of Weights & Biases have the last."""
_GROWTH = 100
_HUGE_RMS = 100
_SHRINKAGE = 1e-5


def of_run(session: Session, run: Run) -> list[Layer]:
    """In the model's order. Each series costs a few lookups, however long it is."""
    newest_first = [column.desc() for column in rows.IN_ORDER]
    earliest = rows.live(HistogramSeries.pk, Histogram.rms).correlate(HistogramSeries).order_by(Histogram.step).limit(1)
    is_odd = Histogram.nonfinite_step.is_not(None)
    query = select(
        *(HistogramSeries.name, HistogramSeries.peak_rms, HistogramSeries.peak_step, rows.LAST_STEP.label("step")),
        rows.of_each(Histogram.data, *newest_first).label("data"),
        rows.of_each(Histogram.step, Histogram.nonfinite_step, where=is_odd).label("nonfinite_step"),
        *(earliest.offset(n).scalar_subquery() for n in range(3)),
    ).where(
        HistogramSeries.run_pk == run.pk,
        or_(*(func.substr(HistogramSeries.name, 1, len(prefix)) == prefix for prefix in _PREFIXES)),
    )
    found: dict[str, dict[bool, Any]] = {}
    for row in session.execute(query.order_by(HistogramSeries.pk)):
        if row.data is not None:
            found.setdefault(row.name.partition("/")[2], {})[row.name.startswith(GRADIENTS)] = row
    layers = [_layer(name, pair.get(True), pair.get(False)) for name, pair in found.items()]
    for layer, verdict in zip(layers, judge(layers), strict=True):
        layer.verdict = verdict
    return layers


def _layer(name: str, gradient: Any, weight: Any) -> Layer:
    of_gradient, of_weight = (binary.decode(row.data) if row else None for row in (gradient, weight))
    return Layer(
        name=name,
        step=(gradient or weight).step,
        gradient_norm=_norm(of_gradient),
        gradient_rms=of_gradient.rms if of_gradient and of_gradient.is_finite else _norm(of_gradient),
        first_rms=max((rms for rms in gradient[-3:] if rms is not None), default=None) if gradient else None,
        peak_rms=gradient.peak_rms if gradient else None,
        peak_step=gradient.peak_step if gradient else None,
        weight_norm=_norm(of_weight),
        nonfinite_step=gradient.nonfinite_step if gradient else None,
        weight_nonfinite_step=weight.nonfinite_step if weight else None,
        is_shard=any(bins and bins.is_shard for bins in (of_gradient, of_weight)),
    )


def _norm(bins: binary.Bins | None) -> float | None:
    return None if bins is None else bins.norm if bins.is_finite else float("nan" if bins.nan else "inf")


def judge(layers: Sequence[Layer]) -> list[Verdict | None]:
    onsets = [_onset(layer) for layer in layers]
    earliest = min(filter(None, onsets), default=None)
    sizes = sorted(layer.gradient_rms for layer in layers if layer.gradient_rms and layer.nonfinite_step is None)
    # An explosion elsewhere must not make sound layers look as if they vanish.
    large = min(sizes[len(sizes) * 9 // 10], 1) if sizes else 0

    def verdict(layer: Layer, onset: tuple[int, int] | None) -> Verdict | None:
        if onset:
            return "first_nonfinite" if onset == earliest else "nonfinite"
        if (rms := layer.gradient_rms) is None:
            return None
        first = layer.first_rms or 0
        if rms >= _HUGE_RMS or (first and rms >= _GROWTH * first and rms >= large / _GROWTH):
            return "exploding"
        return "vanishing" if rms <= _SHRINKAGE * max(large, min(first, 1)) else None

    return list(map(verdict, layers, onsets))


def _onset(layer: Layer) -> tuple[int, int] | None:
    """Within a step, weights come before the gradients that are computed from them."""
    steps = (layer.weight_nonfinite_step, layer.nonfinite_step)
    return min(((step, order) for order, step in enumerate(steps) if step is not None), default=None)
