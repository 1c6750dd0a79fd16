"""The command that shows where a live run's ranks are."""

from collections.abc import Iterator
from typing import Annotated

from epochal.cli import find_run, output
from epochal.cli.arguments import JsonFlag, RunArgument, option
from epochal.protocol.stacks import RequestedStacks, Stack

_STATES = {"stopped": "Stopped by a signal, such as SIGSTOP.", "silent": "It does not answer."}


def stacks(
    run: RunArgument,
    everything: Annotated[bool, option("--all", "Show each process by itself, and Epochal's threads too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print where each rank of a running run is. Ranks that are at the same place are shown together."""
    reply = find_run(run).stacks()
    if as_json:
        output.print_json(reply)
    else:
        for line in _lines(RequestedStacks.model_validate(reply), everything):
            print("".join(char if char.isprintable() else "?" for char in line))


def _lines(found: RequestedStacks, everything: bool) -> Iterator[str]:
    groups: dict[object, list[Stack]] = {}
    for index, own in enumerate(found.stacks):
        groups.setdefault(index if everything else (own.rank is None, own.state, *map(str, own.frames)), []).append(own)
    if found.differs:
        verb = "differs" if len(found.differs) == 1 else "differ"
        yield f"{_name(found.differs)} {verb} from the others{f', at {found.where}' if found.where else ''}."
    if found.missing:
        yield f"These nodes have not answered: {', '.join(map(str, found.missing))}."
    if not found.stacks:
        yield "The run has no Python process that can give its stacks."
    for index, (first, *rest) in enumerate(groups.values()):
        ranks = [own.rank for own in (first, *rest) if own.rank is not None]
        title = _name(ranks) if ranks else f"{1 + len(rest)} helpers" if rest else "A helper"
        if index or found.differs or found.missing:
            yield ""
        yield f"{title} ({'the first is ' * bool(rest)}pid {first.pid} on {first.host})" if first.pid else title
        if first.state in _STATES:
            yield f"  {_STATES[first.state]}"
        for thread in first.threads:
            if everything or not thread.name.startswith("epochal-"):
                yield f"  {thread.name}"
                yield from (f"    {frame}" for frame in thread.frames)


def _name(ranks: list[int]) -> str:
    return f"Rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
