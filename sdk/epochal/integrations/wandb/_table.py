"""`wandb.Table`, and `wandb.plot`, whose charts are recorded as the tables behind them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import epochal
from epochal.integrations.wandb._lacking import ignore, ignore_arguments
from epochal.integrations.wandb._media import Media, Unrecorded, _array

_DEFAULT_COLUMNS = ("Input", "Output", "Expected")


class Table(Media):
    """Rows under named columns. Each `log` records it as it is then, and its columns may mix types."""

    kind = "table-file"

    def __init__(
        self,
        columns: Sequence[Any] | None = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        dtype: Any = None,
        optional: Any = True,
        allow_mixed_types: bool = False,
        log_mode: str | None = None,
        **lacking: Any,
    ) -> None:
        ignore_arguments("wandb.Table", {"dtype": dtype, **lacking})
        given: Any = next((one for one in (dataframe, data, rows) if one is not None), [])
        if hasattr(given, "itertuples"):
            columns, given = list(given.columns), given.itertuples(index=False, name=None)
        self.columns: list[Any] = list(_DEFAULT_COLUMNS if columns is None else columns)
        self.data: list[list[Any]] = []
        for row in given:
            self.add_data(*row)

    def add_data(self, *data: Any) -> None:
        """Add a row."""
        if len(data) != len(self.columns):
            raise epochal.UsageError(f"The table has the columns {self.columns}, and the row has {len(data)} cells.")
        self.data.append(list(data))

    add_row = add_data

    def add_column(self, name: str, data: Any, optional: bool = False) -> None:
        """Add a column, with a cell for each row."""
        if not self.columns:
            self.data = [[] for _ in data]
        if name in self.columns or len(data) != len(self.data):
            raise epochal.UsageError(f"The column {name!r} needs a new name, and {len(self.data)} cells.")
        self.columns.append(name)
        for row, cell in zip(self.data, data, strict=True):
            row.append(cell)

    def add_computed_columns(self, fn: Callable[[int, dict[Any, Any]], dict[str, Any]]) -> None:
        """Add the columns that `fn` gives for each row's number and cells."""
        added = [fn(number, dict(zip(self.columns, row, strict=True))) for number, row in self.iterrows()]
        for name in dict.fromkeys(name for cells in added for name in cells):
            self.add_column(name, [cells.get(name) for cells in added])

    def get_column(self, name: Any, convert_to: str | None = None) -> Any:
        """Return a column's cells, as a list or with `"numpy"` as an array."""
        index = self.columns.index(name)
        cells = [row[index] for row in self.data]
        return _array(cells) if convert_to == "numpy" else cells

    def get_dataframe(self) -> Any:
        """Return it as a DataFrame."""
        import pandas

        return pandas.DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        """Give each row with its number."""
        return enumerate(self.data)

    def frozen(self) -> "Table":
        copy = Table(self.columns)
        copy.data = [row.copy() for row in self.data]
        return copy

    def write(self, run: "epochal.Writer", name: str, step: int | None) -> None:
        rows = [[cell.cell() if isinstance(cell, Media) else cell for cell in row] for row in self.data]
        run.log_table(name, rows, step, columns=[str(column) for column in self.columns])


class Plots:
    """`wandb.plot`."""

    def __getattr__(self, name: str) -> Callable[..., Media]:
        if name.startswith("_"):
            raise AttributeError(name)

        def plot(*arguments: Any, **named: Any) -> Media:
            table = next((one for one in (*arguments, *named.values()) if isinstance(one, Table)), None)
            return type(f"plot.{name}", (Unrecorded,), {})() if table is None else _instead_of(name, table)

        return plot

    def confusion_matrix(
        self, probs: Any = None, y_true: Any = None, preds: Any = None, class_names: Any = None, **_: Any
    ) -> Table:
        """Count each pair of a true and a predicted class."""
        predicted = _array(preds) if probs is None else _array(probs).argmax(axis=1)
        counts = Counter(zip(_array(y_true).tolist(), predicted.tolist(), strict=True))

        def label(value: Any) -> Any:
            return value if class_names is None or isinstance(value, str) else class_names[int(value)]

        rows = [[label(actual), label(guess), count] for (actual, guess), count in sorted(counts.items())]
        return _instead_of("confusion_matrix", Table(["Actual", "Predicted", "nPredictions"], rows))


def _instead_of(name: str, table: Table) -> Table:
    ignore(f"the chart wandb.plot.{name}", "Its table is recorded in its place.")
    return table
