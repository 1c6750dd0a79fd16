"""Wire models for scalars, charts and console output."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema, model_validator
from pydantic_core import core_schema
from typing_extensions import Self

from epochal.protocol import base, limits
from epochal.protocol.base import Count, Identifier, MetricName, Number, Reply, Request
from epochal.protocol.runs import Paced

# Checked without a Python call for each point.
_Value = Annotated[
    float | str,
    GetPydanticSchema(
        lambda _type, _handler: core_schema.union_schema(
            [core_schema.float_schema(strict=True), core_schema.literal_schema(["NaN", "Infinity", "-Infinity"])],
            custom_error_type="number",
            custom_error_message='expected a number, "NaN", "Infinity" or "-Infinity"',
        )
    ),
    base.NUMBER_SCHEMA,
]
_Step = Annotated[int, Field(gt=-limits.STEP_MAGNITUDE, lt=limits.STEP_MAGNITUDE)]
_Bound = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Time = Annotated[float, Field(ge=-limits.TIME_MAGNITUDE, le=limits.TIME_MAGNITUDE)]


def _only_numbers(column: Any) -> Any:
    if isinstance(column, list) and not {bool, str}.isdisjoint(map(type, column)):
        raise ValueError("expected integers, not text or booleans")
    return column


class Written(Request):
    """Who writes, and how a repeated request is recognised."""

    attempt: base.AttemptNumber | None = Field(default=None, description="Leave it out to write as a side writer.")
    node: base.NodeRank = Field(default=0, description="Which of the attempt's hosts writes. Its lease is renewed.")
    writer: Identifier | None = Field(default=None, description="A name that the client makes up for its stream.")
    seq: Count | None = Field(default=None, description="Grows with each request. One not above the last is ignored.")

    @model_validator(mode="after")
    def _seq_has_a_stream(self) -> Self:
        if self.seq is not None and self.writer is None and self.attempt is None:
            raise ValueError("seq needs a writer or an attempt. Add a writer, any name that you make up")
        return self


class SeriesPoints(Request):
    steps: Annotated[list[_Step], BeforeValidator(_only_numbers)] | None = Field(
        default=None, description="Leave them out to count on from the series' highest step."
    )
    values: list[_Value]
    times: list[_Time] | None = Field(default=None, description="Seconds since 1970. By default the time of arrival.")

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        for name, column in (("steps", self.steps), ("times", self.times)):
            if column is not None and len(column) != len(self.values):
                raise ValueError(f"{len(self.values)} values but {len(column)} {name}. Give one for each value")
        return self


class WriteScalars(Written):
    series: dict[MetricName, SeriesPoints]


class Stored(Paced):
    stored: int = Field(description="How many points or characters were new.")
    stop: str | None = Field(default=None, description="As in a heartbeat's reply, which this one can stand for.")


class Scalars(Reply):
    steps: list[int]
    values: list[Number]
    times: list[float]
    attempts: list[int] = Field(description="Who logged each point: 0 is a fork's source, -1 a side writer.")
    next_cursor: str | None


class ScalarsQuery(Request):
    runs: Annotated[list[Identifier], Field(min_length=1, max_length=limits.RUNS_A_QUERY)]
    names: Annotated[list[MetricName], Field(max_length=limits.SERIES_PER_RUN)] | None = Field(
        default=None, description="By default, all but the `system/` ones."
    )
    cursor: Annotated[base.Text, Field(max_length=600)] | None = None
    limit: Annotated[int, Field(ge=1, le=1_000_000)] = Field(default=250_000, description="Of points in the reply.")


class RunScalars(Reply):
    run: str
    name: str
    steps: list[int]
    values: list[Number]
    times: list[float]


class ScalarsPage(Reply):
    items: list[RunScalars] = Field(description="A series may go on in the next page. A run omits those it lacks.")
    next_cursor: str | None


class ChartQuery(Request):
    runs: Annotated[list[Identifier], Field(min_length=1, max_length=500)]
    names: Annotated[list[MetricName], Field(min_length=1, max_length=500)]
    buckets: Annotated[int, Field(ge=2, le=10_000)] = 1000
    x: Annotated[str, AfterValidator(base.check_text), Field(min_length=1, max_length=600)] = Field(
        default="step",
        description="`step`, `time` (seconds since 1970), `elapsed` (since the series' first point),"
        " or a metric's name, which may be written `metric:NAME`.",
    )
    first: _Bound | None = Field(default=None, alias="from", description="In the units of `x`.")
    last: _Bound | None = Field(default=None, alias="to", description="Inclusive.")
    superseded: bool = Field(default=False, description="Add a line for each attempt's points that a resume replaced.")


class Span(Reply):
    first: float
    last: float


class Neighbour(Reply):
    x: float
    value: Number


class ChartSeries(Reply):
    run: str
    name: str
    superseded_attempt: int | None = Field(description="Whose replaced points these are. Null for the curve itself.")
    width: float = Field(description="Of a bucket, a power of two, or 0 when the series comes point for point.")
    x: list[float] | None = Field(description="Where each bucket starts, if the axis is not the step.")
    step: list[int] = Field(
        description="Where each bucket starts, or on another axis its lowest step. Empty buckets are left out."
    )
    min: list[Number]
    max: list[Number]
    mean: list[Number]
    count: list[int] = Field(description="Finite values, which are all that min, max and mean cover.")
    nonfinite: list[int]
    span: Span | None = Field(description="The x of its first and last point in the range, if any.")
    before: Neighbour | None = Field(description="The nearest point before the range.")
    after: Neighbour | None = Field(description="And the nearest after it, so that a line passes through.")
    unplaced: int = Field(default=0, description="Points left out because the axis had no finite value at their step.")
    monotonic: bool = Field(default=True, description="False if the axis both rises and falls as the steps go on.")


class Chart(Reply):
    series: list[ChartSeries]
    without_axis: list[str] = Field(default_factory=list, description="Runs left out because they lack the metric `x`.")


class WriteConsole(Written):
    text: Annotated[str, Field(max_length=limits.MIB)]


class ConsoleText(Reply):
    number: int = Field(description="Pass the last one seen as `cursor` to follow the output.")
    attempt: int | None
    node: int = 0
    time: datetime
    text: str
