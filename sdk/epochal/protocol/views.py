"""Wire models for a project's saved views. Version 1 is a query string alone, and version 2 adds the layout."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, model_validator
from typing_extensions import Self

from epochal.protocol import limits
from epochal.protocol.base import Label, MetricName, Reply, Request, Text, refuse

VERSION = 2

_Keys = Annotated[list[MetricName], Field(max_length=limits.LAYOUT_CHARTS)]
_SectionId = Annotated[Text, Field(max_length=limits.METRIC_NAME_CHARS)]


def too_new(name: str, version: int) -> str:
    return (
        f"The view {name!r} has format {version}, from a newer Epochal. This server reads up to {VERSION}: upgrade it"
    )


class Section(Request):
    id: _SectionId = Field(description="A prefix of series with its `/`, empty for those without one, or else made up.")
    name: Label | None = Field(default=None, description="By default, its prefix.")
    charts: _Keys = Field(description="Names of series, and ids of `charts`. The rest of its prefix comes after them.")


class CustomChart(Request):
    id: Label
    title: Label
    series: Annotated[list[MetricName], Field(min_length=1, max_length=limits.CHART_SERIES)] = Field(
        description="Names, in which `*` stands for any text."
    )


class Layout(Request):
    """How a project's charts differ from one chart a series, in sections by prefix."""

    sections: Annotated[list[Section], Field(max_length=limits.LAYOUT_SECTIONS)]
    charts: Annotated[list[CustomChart], Field(max_length=limits.LAYOUT_SECTIONS)]
    hidden: _Keys
    shown: _Keys = Field(description="Series that are shown though their definition hides them.")
    removed: Annotated[list[_SectionId], Field(max_length=limits.LAYOUT_SECTIONS)] = Field(
        description="Prefixes whose sections are not shown."
    )

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        placed = [key for section in self.sections for key in section.charts]
        for what, keys in (("sections", [s.id for s in self.sections]), ("charts", [c.id for c in self.charts])):
            if len(set(keys)) < len(keys):
                refuse("two have the same id", what)
        if len(set(placed)) < len(placed):
            refuse("a chart is placed twice", "sections")
        if len(self.model_dump_json()) > limits.LAYOUT_CHARS:
            refuse(f"a layout has at most {limits.LAYOUT_CHARS:,} characters. Use patterns in place of names")
        return self


class SaveView(Request):
    name: Label
    version: Annotated[int, Field(ge=1)] = VERSION
    query: Annotated[Text, Field(max_length=65_536)] = Field(description="The query string of the project's page.")
    layout: Layout | None = None
    is_default: bool | None = Field(default=None, description="Whether the project opens in it. Null changes nothing.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer(cls, data: Any) -> Any:
        """Before the keys that a newer version may have added are refused as unknown."""
        if isinstance(data, dict) and isinstance(version := data.get("version"), int) and version > VERSION:
            refuse(too_new(str(data.get("name"))[: limits.LABEL_CHARS], version), "version")
        return data


class ChooseDefaultView(Request):
    id: int | None = Field(description="With null, the project has none.")


class View(Reply):
    id: int
    name: str
    version: int = 1
    query: str
    layout: Layout | None = None
    is_default: bool = False
    problem: str | None = Field(default=None, description="Why it cannot be opened. It then has no query or layout.")
    owner: str
    saved: datetime
