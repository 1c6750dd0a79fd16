"""Series as pandas DataFrames."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from epochal._errors import UsageError

if TYPE_CHECKING:
    from epochal._client.run_handle import Scalars


def _pandas() -> Any:
    try:
        import pandas
    except ModuleNotFoundError:
        raise UsageError("to_pandas needs pandas. Install it, or epochal[export].") from None
    return pandas


def long(series: Mapping[str, "Scalars"]) -> Any:
    def column(field: str, dtype: type) -> Any:
        return np.concatenate([np.empty(0, dtype), *(getattr(points, field) for points in series.values())])

    names = np.repeat(np.array(list(series), object), [len(points) for points in series.values()])
    numbers = {"step": column("steps", np.int64), "time": column("times", float), "value": column("values", float)}
    return _pandas().DataFrame({"name": names, **numbers})


def wide(series: Mapping[str, "Scalars"]) -> Any:
    """Each step gets as many rows as the series that logged it most often."""
    steps = np.unique(np.concatenate([np.empty(0, np.int64), *(points.steps for points in series.values())]))
    heights = np.ones(len(steps), np.int64)
    places = {}
    for name, points in series.items():
        repeats = np.arange(len(points)) - np.searchsorted(points.steps, points.steps)
        places[name] = np.searchsorted(steps, points.steps), repeats
        np.maximum.at(heights, places[name][0], repeats + 1)
    starts = np.cumsum(heights) - heights
    table = np.full((int(heights.sum()), len(series)), np.nan)
    for column, (name, (at, repeats)) in enumerate(places.items()):
        table[starts[at] + repeats, column] = series[name].values
    pandas = _pandas()
    return pandas.DataFrame(table, pandas.Index(np.repeat(steps, heights), name="step"), list(series))
