"""Tables, JSON and progress bars. Users' text is shown as text, never as markup or terminal codes."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn
from rich.table import Table
from rich.text import Text

from epochal._files import format_size
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.runs import Job

_Model = TypeVar("_Model", bound=BaseModel)

_LEAST_WRAPPED = 30
_ID_COLUMNS = 24
_STATUS_STYLES = {"running": "cyan", "finished": "green", "failed": "red", "lost": "red", "queued": "yellow"}
_REASONS = {
    "last": "among the latest",
    "best": "among the best by {}",
    "every": "first in its window of steps",
    "unscored": "awaits its metric",
    "interim": "until the next checkpoint",
    "replaced": "an interim one, which the next replaced",
    "healthy": "the newest without NaN",
    "diverged": "its weights are NaN",
    "damaged": "awaits repair",
    "unsettled": "until its {} is final",
    "unverified": "may be the best by {}",
    "fits": "within max_bytes",
    "alias": "alias @{}",
    "fork": "starts the fork {}",
    "resume": "awaits a restore",
    "no_policy": "no policy",
    "unmatched": "checkpoints cannot be ranked by {}",
    "no_rule": "no rule kept it",
    "max_bytes": "over max_bytes",
    "superseded": "rewound by a resume",
    "abandoned": "its upload was never finished",
    "dropped": "given up by the client ({})",
}


def console() -> Console:
    out = Console(markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = 1000
    return out


def plain(value: object) -> Text:
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found.group())[1:-1], str(value)))


def tell(*lines: object) -> None:
    """Print remarks to standard error, so that standard output holds only the result."""
    print(*map(plain, lines), sep="\n", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_list(
    items: Iterable[Any],
    model: type[_Model],
    tabulate: Callable[[list[_Model]], Table],
    as_json: bool,
    empty: str,
    limit: int = 0,
) -> None:
    """Print the API's JSON, a table, or, if there are no items, the line `empty`."""
    rest = iter(items)
    found = list(islice(rest, limit or None))
    if as_json:
        print_json(found)
    elif found:
        console().print(tabulate([model.model_validate(item) for item in found]))
        if next(rest, None):
            tell(f"These are the first {limit}. --limit 0 lists all.")
    else:
        print(empty)


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    spare: Sequence[int] = (),
    wrapped: int | None = None,
    clip_to: int | None = None,
) -> Table:
    """The columns in `spare` are left out, in that order, for as long as the terminal is too narrow.

    The column `wrapped` may take several lines first. With `clip_to`, a row is one line of at most that width.
    """
    cells = [[_cell(value) for value in row] for row in [headers, *rows]]
    widths = {i: max(cell_len(line) for row in cells for line in row[i].plain.split("\n")) for i in range(len(headers))}
    room = clip_to or console().width
    if wrapped is not None:
        widths[wrapped] = min(widths[wrapped], _LEAST_WRAPPED)
    for index in spare:
        if sum(widths.values()) + 2 * (len(widths) - 1) > room:
            del widths[index]
    if clip_to:
        _clip(cells, widths, room - 2 * (len(widths) - 1))
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for index in widths:
        grid.add_column(cells[0][index], no_wrap=index == 0, overflow="fold")
    for row in cells[1:]:
        grid.add_row(*(row[index] for index in widths))
    return grid


def _clip(cells: list[list[Text]], widths: dict[int, int], room: int) -> None:
    """The widest columns give way, but the first keeps room for a whole id."""

    def capped(most: int) -> dict[int, int]:
        return {index: min(width, most if index else max(most, _ID_COLUMNS)) for index, width in widths.items()}

    fitting = next((each for each in map(capped, range(room, 1, -1)) if sum(each.values()) <= room), capped(1))
    for row in cells:
        for index, width in fitting.items():
            row[index].plain = re.sub(r"[\n\t]", " ", row[index].plain)
            row[index].truncate(width, overflow="ellipsis")


def _cell(value: object) -> Text:
    if isinstance(value, datetime):
        value = moment(value)
    elif isinstance(value, float):
        value = number(value)
    return value if isinstance(value, Text) else plain("" if value is None else value)


def facts(rows: Iterable[Sequence[object]]) -> Table:
    """Names and values, less those that have no value."""
    return table(["", ""], [row for row in rows if row[1]])


def status(name: str) -> Text:
    return Text(name, _STATUS_STYLES.get(name, ""))


def number(value: float) -> str:
    return f"{value:.5g}"


def gpus(job: Job) -> str:
    return f"{job.nodes} x {job.gpus}" if job.nodes > 1 else str(job.gpus)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def reason(code: str) -> str:
    kind, _, subject = code.partition(":")
    return _REASONS[kind].format(subject) if kind in _REASONS else code


def _remarks(checkpoint: Checkpoint) -> list[str]:
    remarks = [reason(why) for why in ([checkpoint.pruned_why] if checkpoint.pruned_why else checkpoint.kept_by)]
    remarks += [reason("diverged")] * checkpoint.diverged + ["an export"] * checkpoint.export
    if checkpoint.restorable_until:
        remarks.append(f"can be brought back until {moment(checkpoint.restorable_until)}")
    return list(dict.fromkeys(remarks))


def checkpoint_table(checkpoints: Sequence[Checkpoint], clip_to: int | None = None) -> Table:
    ranking = {why.removeprefix("best:") for checkpoint in checkpoints for why in checkpoint.kept_by}
    logged = {name for checkpoint in checkpoints for name in checkpoint.metrics}
    names = sorted(logged, key=lambda name: (name not in ranking, name))[:6]
    rows = [
        [c.id, c.step, *map(c.metrics.get, names), format_size(c.size), "; ".join(_remarks(c))] for c in checkpoints
    ]
    return table(
        ["Checkpoint", "Step", *names, "Size", "Why"], rows, spare=range(len(names) + 1, 3, -1), clip_to=clip_to
    )


def transfer_bar() -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TransferSpeedColumn())
    return Progress(*columns, console=Console(stderr=True))
