"""Reads a sweep file, which is YAML 1.2 or JSON, and says at which line and key it is wrong."""

import json
import shlex
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from epochal import UsageError
from epochal.cli import arguments
from epochal.protocol.base import describe_error
from epochal.protocol.sweeps import StartSweep

_TAG = "tag:yaml.org,2002:"
_TIMES = ("timeout", "grace", "stall")
# Under these keys, `1.10` or `true` is meant as it is written.
_TEXT = {"project", "name", "group", "tags", "queue", "recipe", "command", "env", "metric", "outputs", *_TIMES}
_TEXT |= {"environment", "after", "input", "inputs"}
_MOST_TOKENS = 1_000_000


class _Typed(SafeConstructor):
    """Keys and dates are text. A key twice is refused, which ruamel.yaml overlooks next to a `<<`."""

    def flatten_mapping(self, node: Any) -> None:
        seen = set()
        for key, _ in node.value if node.merge is None else ():
            if (name := str(key.value)) in seen:
                raise MarkedYAMLError(problem=f"the key {name!r} is there twice", problem_mark=key.start_mark)
            seen.add(name)
            key.tag = key.tag if key.tag == f"{_TAG}merge" else f"{_TAG}str"
        super().flatten_mapping(node)


class _AsWritten(_Typed):
    """Numbers and booleans are text too."""


for _constructor, _kinds in ((_Typed, ["timestamp", "value"]), (_AsWritten, ["int", "float", "bool"])):
    for _kind in _kinds:
        _constructor.add_constructor(_TAG + _kind, SafeConstructor.construct_yaml_str)


class SweepFile:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise UsageError(f"There is no sweep file {path}. Give a file, or list, show or cancel.")
        self._path, self._content = path, path.read_bytes()
        as_written = {key: value for key, value in self._load(_AsWritten).items() if key in _TEXT}
        self.request = self._validate(self._load(_Typed) | as_written)

    def refuse(self, field: str, message: str, line: int | None = None) -> NoReturn:
        line = line or (self._line(field) if field else None)
        where = f"{self._path}, line {line}" if line else self._path
        end = "" if message.endswith((".", "?")) else "."
        raise UsageError(f"{where}: {field}: {message}{end}" if field else f"{where}: {message}{end}") from None

    def _line(self, field: str) -> int | None:
        """The line of the key, or if that is not in the file, of the nearest key around it."""
        node, line = YAML(typ="safe", pure=True).compose(self._content), None
        while node.id == "mapping":
            around = [pair for pair in node.value if f"{field}.".startswith((f"{pair[0].value}.", f"{pair[0].value}["))]
            if not around:
                break
            key, node = max(around, key=lambda pair: len(pair[0].value))
            line, field = key.start_mark.line + 1, field[len(key.value) + 1 :]
        return line

    def _load(self, constructor: type[SafeConstructor]) -> dict[str, Any]:
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = constructor
        try:
            # Through JSON, which has no loops and no other types, and joins the two escapes that it writes an emoji as.
            fields = json.loads("".join(islice(json.JSONEncoder().iterencode(yaml.load(self._content)), _MOST_TOKENS)))
        except MarkedYAMLError as error:
            begun = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
            tabs = " Indent with spaces." if "'\\t'" in str(error.problem) else ""
            spaces = " The file has no-break spaces: type them again." * ("\xa0".encode() in self._content)
            self.refuse("", f"not valid YAML: {error.problem}{begun}.{tabs}{spaces}", error.problem_mark.line + 1)
        except ReaderError as error:
            self.refuse("", f"not readable as text at position {error.position} ({error.reason}). Save it as UTF-8")
        except (RecursionError, json.JSONDecodeError):
            self.refuse("", "it is too deep or too large. Check its aliases")
        except (ValueError, KeyError, TypeError) as error:
            self.refuse("", f"a value cannot be read ({error}). Check its tags and aliases")
        if not isinstance(fields, dict):
            self.refuse("", "a sweep file holds keys such as `recipe: classify`, `metric` and `parameters`", 1)
        return fields

    def _validate(self, fields: dict[str, Any]) -> StartSweep:
        fields = {key: value for key, value in fields.items() if value is not None}
        for key in fields.keys() & {"code", "git"}:
            self.refuse(key, "a command runs in a snapshot of the current folder. Remove this key")
        readers: dict[str, Callable[[Any], Any]] = {
            "command": _command,
            "secrets": _secrets,
            **dict.fromkeys(_TIMES, lambda text: arguments.seconds(str(text), "it")),
        }
        for key, read in readers.items():
            try:
                fields |= {key: read(fields[key])} if key in fields else {}
            except ValueError as error:
                self.refuse(key, str(error))
        try:
            return StartSweep.model_validate({"project": "default"} | fields)
        except ValidationError as errors:
            first = errors.errors()[0]
            field, message = describe_error(first)
            if first["type"] in ("int_type", "float_type", "finite_number"):
                message += f", not {first['input']!r:.100}"
            self.refuse(field, "this key is missing. Add it" if first["type"] == "missing" else message)


def _command(given: Any) -> Any:
    if isinstance(given, list) and any(isinstance(part, dict) for part in given):
        raise ValueError('in a list, put an argument with braces in quotes, as in "{config.lr}"')
    return shlex.split(given.replace("\\\n", "")) if isinstance(given, str) else given


def _secrets(given: Any) -> dict[str, str | None]:
    if not isinstance(given, list) or not all(isinstance(name, str) for name in given):
        raise ValueError("list the names of variables or stored secrets, as in [HF_TOKEN]. Keep values out of the file")
    try:
        return arguments.secrets(given)
    except UsageError as error:
        raise ValueError(str(error).replace("--secret", "it")) from None
