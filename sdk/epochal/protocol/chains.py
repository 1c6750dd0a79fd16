"""What a job says about other runs: those that it comes after, and the checkpoints and artifacts that it reads."""

import re
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from epochal.protocol import limits
from epochal.protocol.base import Label, check_text
from epochal.protocol.files import check_path

# A run's name may hold colons, so the selector is read from the end.
_REFERENCE = re.compile(r"(?:(?P<run>.+?):(?P<selector>step:[^:]*|[^:]+))|(?P<alias>@[^:]+)")


class Reference(NamedTuple):
    run: str | None
    """None for `@alias`, which belongs to the project."""
    selector: str

    def __str__(self) -> str:
        return f"{self.run}:{self.selector}" if self.run else self.selector


def parse_reference(text: str) -> Reference:
    if found := _REFERENCE.fullmatch(check_text(text)):
        return Reference(found["run"], found["selector"] or found["alias"])
    raise ValueError(
        f"{text[:100]!r} names no checkpoint. Write RUN:best, RUN:latest, RUN:step:N, RUN:CHECKPOINT_ID or @alias,"
        " or for an artifact NAME:latest, NAME:v3 or NAME:ALIAS"
    )


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _read_pairs(given: object) -> object:
    if not isinstance(pairs := _listed(given), list | tuple):
        return given
    inputs: dict[str, str] = {}
    for pair in pairs:
        if not isinstance(pair, str) or "=" not in pair:
            raise ValueError(f"write {str(pair)[:100]!r} as PATH=REF, such as model=RUN:best")
        path, _, reference = pair.partition("=")
        if inputs.setdefault(path, reference) != reference:
            raise ValueError(f"the path {path[:100]!r} is given twice")
    return inputs


def check_inputs(given: Mapping[str, str]) -> dict[str, str]:
    if len(given) > limits.INPUTS:
        raise ValueError(f"a job has at most {limits.INPUTS} inputs")
    inputs: dict[str, str] = {}
    for typed, reference in given.items():
        path = check_path(typed.removeprefix("./").removesuffix("/"))
        parse_reference(reference)
        for other in inputs:
            if f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/"):
                raise ValueError(f"the paths {other!r} and {path!r} overlap. Give each input a folder of its own")
        inputs[path] = reference
    return inputs


After = Annotated[
    list[Label],
    Field(max_length=limits.AFTER, description="Runs that must finish first. It is cancelled if one does not."),
    BeforeValidator(_listed),
]
Inputs = Annotated[
    dict[str, Annotated[str, Field(max_length=2 * limits.LABEL_CHARS)]],
    Field(
        max_length=limits.INPUTS,
        description="By folder, what to put there: `RUN:SELECTOR`, `@alias`, or an artifact's `NAME:VERSION`."
        " The key `input`, and a list of `PATH=REF`, mean the same.",
    ),
    BeforeValidator(_read_pairs),
    AfterValidator(check_inputs),
]
