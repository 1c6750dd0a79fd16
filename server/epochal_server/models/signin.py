"""What signing in keeps."""

from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base


class RateCount(Base):
    """The attempts of one kind that one caller has made, in a window of time."""

    __tablename__ = "rate_counts"

    key: Mapped[str] = mapped_column(primary_key=True)
    used: Mapped[int]
    until: Mapped[float] = mapped_column(index=True)
