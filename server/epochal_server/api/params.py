"""The parameters that several routes have."""

from typing import Annotated

from fastapi import Header, Path, Query
from pydantic import AfterValidator

from epochal.protocol.base import ProjectName, check_text

Segment = Annotated[str, Path(max_length=1024), AfterValidator(check_text)]
ProjectSegment = Annotated[ProjectName, Path()]
AttemptSegment = Annotated[int, Path(ge=1, lt=2**31)]
NumberCursor = Annotated[int | None, Query(ge=0, lt=2**62, description="The `next_cursor` of the page before.")]
Filter = Annotated[str | None, Query(description='Such as `config.lr < 0.01 and max("val/acc") > 0.9`.')]
IdempotencyKey = Annotated[
    str | None,
    Header(max_length=256, description="Any unique text. Repeating the request with it gives the first answer."),
]

IfTrashed = Annotated[bool, Query(description="Refuse unless it is in the trash already.")]
