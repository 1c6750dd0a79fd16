"""Reading a logged table."""

import os
import secrets
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from epochal._client.series import _pandas
from epochal._errors import NotFoundError, UsageError, checking_arguments
from epochal._retrying import retrying
from epochal._transport import Transport, route
from epochal.protocol.base import suggest
from epochal.protocol.files import Media
from epochal.protocol.logged_tables import ROWS_A_REPLY, RowsQuery, read_cell


class TableFile:
    """An image, a video or a sound in a table's cell."""

    def __init__(self, transport: Transport, table: Media, kind: str, path: str, caption: str | None) -> None:
        self._transport, self._address = transport, route("runs", table.run, "media", table.id, "content")
        self.kind: str = kind
        """`image`, `video` or `audio`."""
        self.path: str = path
        """Its name in the table, whose suffix tells its format. The same bytes have the same name in every table."""
        self.caption: str | None = caption
        """Its caption, if it has one."""

    def __repr__(self) -> str:
        return f"<TableFile {self.path}>"

    def read(self) -> bytes:
        """Return all its bytes."""

        def once() -> bytes:
            with self._transport.stream("GET", self._address, params={"path": self.path}) as reply:
                return reply.read()

        return retrying(once, self._transport.patience)


class Table:
    """A table that a run logged. Get one from `RunHandle.table`. `len` gives the number of its rows."""

    def __init__(self, transport: Transport, info: Media) -> None:
        self._transport, self._info = transport, info
        self.name: str = info.name
        """The name that it was logged under."""
        self.step: int = info.step
        """The step that it was logged at."""
        described = self._ask(limit=0)["tables"][0]
        self.columns: list[str] = described["columns"]
        """The names of its columns."""
        self._count: int = described["count"]

    def __repr__(self) -> str:
        return f"<Table {self.name!r} at step {self.step}, with {self._count} rows>"

    def __len__(self) -> int:
        return self._count

    def rows(self, filter: str | None = None, sort: str | None = None) -> list[dict[str, Any]]:
        """Read its rows.

        Args:
            filter: Such as `pred != label and loss > 1`.
            sort: A column's name, with `-` before it for descending.

        Returns:
            A dict for each row. A missing cell is None, and an image, a video or a sound is a `TableFile`.
        """
        return [dict(zip(self.columns, row, strict=True)) for row in self._rows(filter, sort)]

    def to_pandas(self, filter: str | None = None, sort: str | None = None) -> Any:
        """Read its rows as a DataFrame. It needs pandas.

        Args:
            filter: As in `rows`.
            sort: As in `rows`.

        Returns:
            The frame. A column of integers with gaps has one of pandas' nullable types, so that none is rounded.
        """
        pandas = _pandas()
        rows = list(self._rows(filter, sort))

        def column(values: list[Any]) -> Any:
            kinds = set(map(type, values))
            if int in kinds and len(kinds) > 1 and any(type(v) is int and abs(v) >= 2**53 for v in values):
                return pandas.Series(values, dtype=object)
            return pandas.Series(values, dtype="Int64" if kinds == {int, type(None)} else None)

        return pandas.DataFrame({name: column([row[at] for row in rows]) for at, name in enumerate(self.columns)})

    def download(self, path: str | os.PathLike[str], filter: str | None = None, sort: str | None = None) -> Path:
        """Write it as CSV or Parquet. The server converts it, so this needs no pyarrow.

        Args:
            path: The file to write, which ends in `.csv` or `.parquet`. It appears only once it is whole.
            filter: As in `rows`.
            sort: As in `rows`.

        Returns:
            The file's path.
        """
        target = Path(path)
        if (kind := target.suffix.lower()[1:]) not in ("csv", "parquet"):
            raise UsageError(f"Cannot tell a format from {target}. End it in .csv or .parquet.")
        address = route("runs", self._info.run, "media", self._info.id, "table")
        params = {"format": kind, "filter": filter, **self._order(sort)}
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")

        def once() -> None:
            with self._transport.stream("GET", address, params=params) as reply, unfinished.open("wb") as file:
                file.writelines(reply.iter_bytes())

        try:
            retrying(once, self._transport.patience)
            return unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    def _order(self, sort: str | None) -> dict[str, Any]:
        descending = sort is not None and sort not in self.columns and sort.startswith("-")
        return {"sort": sort[1:] if sort and descending else sort, "descending": descending}

    def _ask(self, **query: Any) -> Any:
        with checking_arguments():
            request = RowsQuery.model_validate({"tables": [{"run": self._info.run, "id": self._info.id}], **query})
        return self._transport.call("POST", route("tables", "rows"), request)

    def _rows(self, filter: str | None, sort: str | None) -> Iterator[list[Any]]:
        file = partial(TableFile, self._transport, self._info)
        offset, total = 0, 1
        while offset < total:
            page = self._ask(filter=filter, offset=offset, limit=ROWS_A_REPLY, **self._order(sort))
            rows, total = page["tables"][0]["rows"], page["total"]
            yield from ([read_cell(cell, file) for cell in row] for row in rows)
            offset += len(rows)


def find(transport: Transport, run_id: str, name: str, step: int | None) -> Table:
    items = map(Media.model_validate, transport.items(route("runs", run_id, "media"), {"name": name}))
    tables = [item for item in items if item.kind == "table"]
    if found := [item for item in tables if step is None or item.step == step]:
        return Table(transport, found[-1])
    if step is not None and tables:
        nearest = min(tables, key=lambda item: abs(item.step - step))
        advice = f"The nearest is at step {nearest.step}."
        raise NotFoundError(f"Run {run_id} has no table {name!r} at step {step}. {advice}", 404, "not_found", "step")
    names = [item["name"] for item in transport.items(route("runs", run_id, "media-names")) if item["kind"] == "table"]
    raise NotFoundError(f"Run {run_id} has no table {name!r}. {suggest(name, names)}", 404, "not_found", "name")
