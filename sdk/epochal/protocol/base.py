"""The two kinds of wire model, and the field types that they share."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, NoReturn, TypeVar

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic_core import CoreSchema

from epochal.protocol import limits

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
NonFinite = Literal["NaN", "Infinity", "-Infinity"]
T = TypeVar("T")


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that helps someone who typed `word` instead of one of `choices`."""
    known = sorted(choices)
    if near := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Use one of: {', '.join(known[:30])}." if known else "There are none to choose from."


def refuse(message: str, *location: str) -> NoReturn:
    """Raised this way, a validator's error is located at a key instead of at the object that holds it."""
    raise pydantic.ValidationError.from_exception_data(
        "request", [{"type": "value_error", "loc": location, "input": None, "ctx": {"error": ValueError(message)}}]
    )


def _fail_fast(schema: object) -> None:
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        schema = [value for key, value in schema.items() if key not in ("default", "metadata", "serialization")]
    for inner in schema if isinstance(schema, list | tuple) else ():
        _fail_fast(inner)


class FailingFast(BaseModel):
    """Stops at a list's first bad item. A report of each of a million would take gigabytes."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: pydantic.GetCoreSchemaHandler) -> CoreSchema:
        _fail_fast(schema := handler(source))
        return schema


class Request(FailingFast):
    """What a client sends. An unknown key is a mistake, and is refused."""

    model_config = ConfigDict(extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    name = str(key)[:100]
                    refuse(f"unknown key {name!r}. {suggest(name, known)}", name)
        return data


class Reply(BaseModel):
    """What the server sends. Unknown keys are ignored, so that an old client can read a newer server."""

    model_config = ConfigDict(extra="ignore", json_schema_serialization_defaults_required=True)


class Page(Reply, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


class Problem(Reply):
    """An error, as RFC 9457 problem details."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="What happened and what to do next.")
    code: str = Field(description="A stable name for the kind of error.")
    field: str | None = Field(default=None, description="The part of the request that is at fault.")
    position: int | None = Field(default=None, description="In a filter or a sort, the character at fault, from 1.")


def spell(value: float) -> float | NonFinite:
    """A float as strict JSON can carry it. `float()` reads it back."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def _read_number(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, str) and value not in ("NaN", "Infinity", "-Infinity")):
        raise ValueError('expected a number, "NaN", "Infinity" or "-Infinity"')
    return value


def _refuse_text_and_bool(value: Any) -> Any:
    if isinstance(value, bool | str):
        raise ValueError(f"expected an integer, not {type(value).__name__}")
    return value


def check_text(text: str) -> str:
    if found := _CONTROL.search(text):
        raise ValueError(f"remove the control character {found.group()!a}")
    return text


def without_controls(text: str) -> str:
    return _CONTROL.sub(" ", text)


def check_metric_name(name: str) -> str:
    if not 0 < len(name) <= limits.METRIC_NAME_CHARS:
        raise ValueError(f"a metric name has 1 to {limits.METRIC_NAME_CHARS} characters, not {len(name)}")
    return check_text(name)


def _check_project(name: str) -> str:
    if "/" in name or name in (".", "..") or name != name.strip():
        raise ValueError("a project name has no '/', is not '.' or '..', and has no space at either end")
    return check_text(name)


def _check_moment(moment: datetime) -> datetime:
    if not 0 <= moment.timestamp() <= limits.TIME_MAGNITUDE:
        raise ValueError("a time lies between the years 1970 and 2255")
    return moment


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("remove the NUL character")
    return text


def _strict_json(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list):
        if depth > limits.CONFIG_DEPTH:
            raise ValueError(f"a config is at most {limits.CONFIG_DEPTH} levels deep")
        if isinstance(value, list):
            return [_strict_json(item, depth + 1) for item in value]
        return {key: _strict_json(item, depth + 1) for key, item in value.items()}
    return spell(value) if isinstance(value, float) else value


def _has_more_than(size: int, value: object) -> bool:
    """Whether its JSON is sure to be longer."""
    level = [value]
    for _ in range(limits.CONFIG_DEPTH + 1):
        below: list[object] = []
        for item in level:
            size -= len(item) if isinstance(item, str | list | dict) else 0
            if size < 0:
                return True
            below += [*item, *item.values()] if isinstance(item, dict) else item if isinstance(item, list) else ()
        level = below
    return False


def check_config(config: dict[str, Any]) -> dict[str, Any]:
    if _has_more_than(limits.CONFIG_BYTES, config):  # Before any copy is made.
        raise ValueError("a config is at most 1 MiB, and this one has more. Store large data as a file")
    clean: dict[str, Any] = _strict_json(config, 1)
    size = len(json.dumps(clean, ensure_ascii=False, separators=(",", ":")).encode())
    if size > limits.CONFIG_BYTES:
        raise ValueError(f"a config is at most 1 MiB, and this one has {size} bytes. Store large data as a file")
    return clean


def merge_config(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `overrides` applied key by key, inside nested dicts too."""
    merged = dict(base)
    for key, value in overrides.items():
        old = merged.get(key)
        merged[key] = merge_config(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return merged


def describe_error(error: Mapping[str, Any]) -> tuple[str, str]:
    """The field and the message of one of pydantic's errors, as a user should read them."""
    field = ""
    for part in error["loc"]:
        if isinstance(part, int):
            field += f"[{part}]"
        elif part != "[key]":
            field += f".{part[:100]}" if field else part[:100]
    return field, str(error["msg"]).removeprefix("Value error, ").rstrip(".")


def describe_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Up to five of pydantic's errors on one line."""
    lines = []
    for error in list(errors)[:5]:
        field, message = describe_error(error)
        line = f"{field}: {message}" if field else message
        lines.append(line if line.endswith("?") else f"{line}.")
    return " ".join(lines)


NUMBER_SCHEMA = WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]})

Number = Annotated[float, BeforeValidator(_read_number), PlainSerializer(spell, when_used="json"), NUMBER_SCHEMA]
Step = Annotated[
    int, Field(gt=-limits.STEP_MAGNITUDE, lt=limits.STEP_MAGNITUDE), BeforeValidator(_refuse_text_and_bool)
]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]
Positive = Annotated[int, Field(strict=True, ge=1, lt=2**53)]
AttemptNumber = Annotated[int, Field(ge=1, lt=2**31)]
NodeRank = Annotated[int, Field(ge=0, lt=limits.NODES)]
Seconds = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
Moment = Annotated[pydantic.AwareDatetime, AfterValidator(_check_moment)]
MetricName = Annotated[str, AfterValidator(check_metric_name)]
ProjectName = Annotated[str, Field(min_length=1, max_length=limits.PROJECT_NAME_CHARS), AfterValidator(_check_project)]
Label = Annotated[str, Field(min_length=1, max_length=limits.LABEL_CHARS), AfterValidator(check_text)]
Text = Annotated[str, AfterValidator(_check_no_nul)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
Tags = Annotated[
    list[Label], Field(max_length=limits.TAGS_PER_RUN), AfterValidator(lambda tags: list(dict.fromkeys(tags)))
]
Config = Annotated[dict[str, Any], AfterValidator(check_config)]
