from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base, run_key


class HistogramSeries(Base):
    __tablename__ = "histogram_series"
    __table_args__ = (UniqueConstraint("run_pk", "name"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int]
    """No foreign key, here or in a histogram, since they outlast a purge for a while."""
    name: Mapped[str]
    version: Mapped[int]
    backlog: Mapped[int] = mapped_column(index=True)
    """About how many of its histograms no digest covers."""
    digested_to: Mapped[int | None]
    """The last step of its last block."""
    peak_rms: Mapped[float | None]
    peak_step: Mapped[int | None]


class Histogram(Base):
    __tablename__ = "histograms"
    __table_args__ = (
        Index(None, "series_pk", "step", "attempt"),
        Index(None, "run_pk", "attempt", "position"),
        Index(None, "run_pk", "pk"),
    )

    pk: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int]
    series_pk: Mapped[int] = mapped_column(ForeignKey("histogram_series.pk", ondelete="CASCADE"))
    step: Mapped[int]
    time: Mapped[int]
    """In microseconds."""
    attempt: Mapped[int]
    """Who logged it, numbered as for points."""
    position: Mapped[int]
    rewound: Mapped[bool]
    rms: Mapped[float | None]
    nonfinite_step: Mapped[int | None]
    """Its step again, if it has NaN or an infinity."""
    data: Mapped[bytes] = mapped_column(sort_order=1)
    """In the format of `epochal.protocol.bins`."""


_odd = Histogram.nonfinite_step.is_not(None)
Index(
    "ix_histograms_nonfinite", Histogram.series_pk, Histogram.nonfinite_step, sqlite_where=_odd, postgresql_where=_odd
)


class HistogramDigest(Base):
    """One block of steps, for heat maps whose columns are from `2**shift` up to under `2**until` steps wide."""

    __tablename__ = "histogram_digests"
    __table_args__ = (Index(None, "series_pk", "until", "shift", "first_step", "last_step"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    series_pk: Mapped[int] = mapped_column(ForeignKey("histogram_series.pk", ondelete="CASCADE"))
    first_step: Mapped[int]
    last_step: Mapped[int]
    """A series' blocks neither overlap nor leave gaps."""
    shift: Mapped[int]
    until: Mapped[int]
    count: Mapped[int]
    data: Mapped[bytes | None] = mapped_column(sort_order=1)
    """Null where the histograms themselves are to be read."""


class HistogramCopy(Base):
    """A fork that has yet to get its source's histograms with keys past `copied_to`, up to `last`."""

    __tablename__ = "histogram_copies"

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True, autoincrement=False)
    source_pk: Mapped[int]
    copied_to: Mapped[int]
    last: Mapped[int]
    place: Mapped[list[Any]]
    step: Mapped[int | None]
    rewinds: Mapped[list[Any]]


class HistogramPurge(Base):
    """A purged run whose histograms have yet to be deleted."""

    __tablename__ = "histogram_purges"

    run_pk: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
