"""Gives an imported run its summary values, its definitions of series and its console output."""

from collections.abc import Iterator

from epochal._config import plain
from epochal._transport import Transport, route
from epochal.importers.staging import Stage, StagedRun
from epochal.protocol.base import check_metric_name
from epochal.protocol.describing import DEFINITIONS_LIMIT, SUMMARY_LIMIT, DescribeRun, Room, check_summary, has_room
from epochal.protocol.runs import Run
from epochal.protocol.scalars import WriteConsole
from epochal.protocol.secrets import mask_config

_PIECE_CHARS = 2**18


def send_description(transport: Transport, run: Run, stage: Stage, staged: StagedRun) -> None:
    """The source's values replace the run's. Others that the run has stay."""
    request, room = DescribeRun(summary={}, definitions={}), Room()
    for key, given in staged.summary.items():
        try:
            value = check_summary({check_metric_name(key): mask_config(plain(given), key)})[key]
            if not room.take(key, value):
                raise ValueError(SUMMARY_LIMIT)
            request.summary[key] = value
        except ValueError as error:
            stage.skip(f"summary values ({error})", name=key)
    for name, definition in staged.definitions.items():
        if has_room(request.definitions, name):
            request.definitions[name] = definition
        else:
            stage.skip(f"definitions ({DEFINITIONS_LIMIT})", name=name)
    if request.summary or request.definitions:
        transport.call("PATCH", route("runs", run.id, "description"), request)


def send_console(transport: Transport, run: Run, stage: Stage, staged: StagedRun) -> None:
    """Adds what follows the run's own. A piece's number is where it ends, so one that comes twice is ignored."""
    if not staged.console:
        return None
    address = route("runs", run.id, "console")
    theirs, held, end = (piece["text"] for piece in transport.items(address)), "", 0
    for piece in _pieces(stage, staged):
        while len(held) < len(piece) and (more := next(theirs, None)) is not None:
            held += more
        if not piece.startswith(held[: len(piece)]):
            return stage.note("Its console output no longer begins with what was imported, and was left as it was.")
        end += len(piece)
        if text := piece[len(held) :]:
            transport.call("POST", address, WriteConsole(writer="import", seq=end, text=text))
        held = held[len(piece) :]
    return None


def _pieces(stage: Stage, staged: StagedRun) -> Iterator[str]:
    for extent in staged.console:
        text = stage.fetch(extent).decode()
        yield from (text[start : start + _PIECE_CHARS] for start in range(0, len(text), _PIECE_CHARS))
