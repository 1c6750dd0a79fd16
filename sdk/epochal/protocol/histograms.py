"""Wire models for reading histograms. `bins` has the format in which they are written."""

from typing import Literal

from pydantic import Field

from epochal.protocol.base import Number, Reply

GRADIENTS, WEIGHTS = "gradients/", "weights/"
Verdict = Literal["first_nonfinite", "nonfinite", "exploding", "vanishing"]


class HistogramName(Reply):
    name: str
    last_step: int
    version: int = Field(description="It changes whenever the name's histograms do.")


class Histogram(Reply):
    step: int
    time: float = Field(description="Seconds since 1970.")
    counts: list[float]
    edges: list[float] = Field(description="One more than the counts, if there are any. A bin holds its left edge.")
    min: Number = Field(description="Of the finite values, as are `max`, `mean` and `norm`.")
    max: Number
    mean: Number
    norm: Number
    nan: int = Field(description="This and `posinf` are -1 where `watch` saw such values, but could not count them.")
    posinf: int
    neginf: int
    is_shard: bool = Field(description="Whether it covers only one rank's part of a tensor.")


class HeatMap(Reply):
    """Columns of steps, of which the empty ones are left out. Each has 64 bins of its own."""

    width: int = Field(description="Of a column, in steps. It is a power of two, and columns start at its multiples.")
    first: list[int] = Field(description="The lowest step in each column.")
    last: list[int]
    count: list[int] = Field(description="Its histograms.")
    nonfinite: list[int] = Field(description="Those among them that have NaN or an infinity.")
    notable: list[int] = Field(description="Its first such step, or else the step with the value farthest from 0.")
    min: list[float | None]
    max: list[float | None]
    base: list[int] = Field(description="Bin `i` of a column starts at `(base + i) * 2 ** exponent`.")
    exponent: list[int]
    shares: str = Field(
        description="In base64, a byte for each bin of each column. `(byte / 255) ** 2` is at least the largest share"
        " of its values that any of the column's histograms has there, and is 0 only if none has any."
    )


class Layer(Reply):
    name: str
    step: int = Field(description="Of its newest histogram.")
    gradient_norm: Number | None
    gradient_rms: Number | None = Field(description="The norm over the root of the number of values.")
    first_rms: Number | None = Field(description="The largest among its first three.")
    peak_rms: Number | None
    peak_step: int | None
    weight_norm: Number | None
    nonfinite_step: int | None = Field(description="The first at which its gradient was not finite.")
    weight_nonfinite_step: int | None
    is_shard: bool
    verdict: Verdict | None = None
