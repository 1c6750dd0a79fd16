"""Series as arrays, and as pandas DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochal._errors import NotFoundError, UsageError, checking_arguments
from epochal._transport import Transport
from epochal.protocol import limits
from epochal.protocol.base import suggest
from epochal.protocol.scalars import ScalarsQuery


@dataclass(frozen=True, eq=False)
class Scalars:
    """One series, as three arrays in step order."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]
    """Seconds since 1970."""

    def __len__(self) -> int:
        return len(self.steps)


def of_page(page: Mapping[str, Any]) -> Scalars:
    return Scalars(np.array(page["steps"], np.int64), np.array(page["values"], float), np.array(page["times"], float))


def joined(pages: Sequence[Scalars]) -> Scalars:
    return Scalars(*(np.concatenate([getattr(p, field) for p in pages]) for field in ("steps", "values", "times")))


def read(transport: Transport, runs: Sequence[str], names: Sequence[str] | None) -> dict[str, dict[str, Scalars]]:
    """By run, those of the series that it has. Without names, that is all but the `system/` ones."""
    pages: dict[str, dict[str, list[Scalars]]] = {run: {} for run in runs}
    for start in range(0, len(runs), limits.RUNS_A_QUERY):
        with checking_arguments():
            query = ScalarsQuery.model_validate({"runs": runs[start : start + limits.RUNS_A_QUERY], "names": names})
        while True:
            reply = transport.call("POST", "/scalars/query", query)
            for item in reply["items"]:
                pages[item["run"]].setdefault(item["name"], []).append(of_page(item))
            if reply["next_cursor"] is None:
                break
            query.cursor = reply["next_cursor"]
    return {run: {name: joined(some) for name, some in found.items()} for run, found in pages.items()}


def frame_of_runs(transport: Transport, listed: Iterable[Any], names: Sequence[str] | None, long: bool) -> Any:
    pandas = _pandas()
    names = None if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))
    ids, known = [], set()
    for info in listed:
        ids.append(info["id"])
        known.update(info["summary"])
    runs = read(transport, list(dict.fromkeys(ids)), names)
    found = {name for series in runs.values() for name in series}
    for name in (name for name in names or () if runs and name not in found):
        raise NotFoundError(
            f"None of the runs has a series {name!r}. {suggest(name, known)}", 404, "not_found", "names"
        )
    columns = sorted(found) if names is None else names
    frames = {
        run: (long_frame if long else wide_frame)({name: series[name] for name in columns if name in series})
        for run, series in runs.items()
        if any(map(len, series.values()))
    }
    table = pandas.concat(frames or {"": (long_frame if long else wide_frame)({})}, names=["run"])
    return table.reset_index("run").reset_index(drop=True) if long else table.reindex(columns=columns)


def _pandas() -> Any:
    try:
        import pandas
    except ModuleNotFoundError:
        raise UsageError("to_pandas needs pandas. Install it, or epochal[export].") from None
    return pandas


def long_frame(series: Mapping[str, Scalars]) -> Any:
    def column(field: str, dtype: type) -> Any:
        return np.concatenate([np.empty(0, dtype), *(getattr(points, field) for points in series.values())])

    names = np.repeat(np.array(list(series), object), [len(points) for points in series.values()])
    numbers = {"step": column("steps", np.int64), "time": column("times", float), "value": column("values", float)}
    return _pandas().DataFrame({"name": names, **numbers})


def wide_frame(series: Mapping[str, Scalars]) -> Any:
    """Each step gets as many rows as the series that logged it most often."""
    pandas = _pandas()

    def column(points: Scalars) -> Any:
        repeats = np.arange(len(points)) - np.searchsorted(points.steps, points.steps)
        return pandas.Series(points.values, pandas.MultiIndex.from_arrays([points.steps, repeats]))

    table = pandas.DataFrame({name: column(points) for name, points in series.items()}).sort_index()
    return table.set_axis(pandas.Index(table.index.get_level_values(0), np.int64, name="step"))
