"""Commands that say where the time went."""

from collections.abc import Mapping, Sequence
from typing import Annotated, cast, get_args

from rich.table import Table

from epochal import UsageError
from epochal.cli import arguments, connect, find_run, output
from epochal.cli.arguments import JsonFlag, RunArgument, option
from epochal.protocol.usage import HELD, Grouping, Timeline, TimelineEntry, Usage, UsageRow

_ALWAYS_SHOWN = ("kept", "redone", "stalled", "setup")
_NAMELESS = {"owner": "", "project": "(purged)", "worker": "(no worker)"}


def timeline(run: RunArgument, as_json: JsonFlag = False) -> None:
    """Show what happened to a run and when, what each event cost, and where its time went."""
    found = find_run(run).timeline()
    if as_json:
        output.print_json(found)
        return
    told = Timeline.model_validate(found)
    output.console().print(entry_table(told.entries), "", output.plain(summary(told)), sep="\n")


def entry_table(entries: Sequence[TimelineEntry], clip_to: int | None = None) -> Table:
    rows = [[f"{e.time.astimezone():%b %d %H:%M:%S}", e.text, e.cost and output.duration(e.cost)] for e in entries]
    return output.table(["When", "Event", "Cost"], rows, wrapped=None if clip_to else 1, clip_to=clip_to)


def summary(told: Timeline) -> str:
    parts = [f"{output.duration(seconds)} {_label(part)}" for part, seconds in told.parts.items() if seconds >= 0.5]
    goodput = "" if told.goodput is None else f"{_percent(told.goodput)} goodput in "
    return f"{goodput}{output.duration(told.seconds)}{': ' * bool(parts)}{', '.join(parts)}"


def usage(
    since: Annotated[
        str | None, option("--since T", "How long ago the period starts, such as 7d, or its date.", "all time")
    ] = None,
    until: Annotated[str | None, option("--until T", "When it ends, in the same forms.", "now")] = None,
    by: Annotated[str, option("--by WHAT", "owner, project or worker.")] = "owner",
    as_json: JsonFlag = False,
) -> None:
    """Show the GPU-hours of a period, and how many were kept, redone, stalled or spent on set-up."""
    if by not in get_args(Grouping):
        raise UsageError(f"--by takes owner, project or worker, not {by!r}.")
    found = connect().usage(
        arguments.moment(since, "--since"), arguments.moment(until, "--until"), by=cast(Grouping, by)
    )
    if as_json:
        output.print_json(found)
        return
    used = Usage.model_validate(found)
    if used.since or until:
        start = f"{used.since.astimezone():%Y-%m-%d %H:%M:%S}" if used.since else "the start"
        output.tell(f"From {start} to {used.until.astimezone():%Y-%m-%d %H:%M:%S %Z}.")
    if not used.items:
        print("Nothing ran in this period.")
        return
    has_gpus = used.total.gpu_hours > 0

    def hours(row: UsageRow) -> Mapping[str, float]:
        return row.gpu_parts if has_gpus else row.parts

    parts = [part for part in HELD if part in _ALWAYS_SHOWN or hours(used.total)[part]]

    def cells(name: str, row: UsageRow) -> list[str]:
        numbers = [sum(hours(row).values()), *(hours(row)[part] for part in parts), *[row.hours] * has_gpus]
        return [name, *(f"{number:,.2f}" for number in numbers), _percent(row.goodput)]

    headers = [by.capitalize(), "GPU-hours" if has_gpus else "Run-hours", *(_label(p).capitalize() for p in parts)]
    rows = [*(cells(row.name or _NAMELESS[by], row) for row in used.items), cells("Total", used.total)]
    table = output.table([*headers, *["Run-hours"] * has_gpus, "Goodput"], rows)
    for column in table.columns[1:]:
        column.justify = "right"
    output.console().print(table)


def _label(part: str) -> str:
    return "set-up" if part == "setup" else part


def _percent(share: float | None) -> str:
    return "" if share is None else f"{int(share * 1000 + 1e-6) / 10}%"  # Down, so that 100% means all.
