"""Reads filters and sort keys. Python's own parser makes the tree; nothing in it is ever evaluated."""

import ast
import keyword
import math
import re
from dataclasses import dataclass
from datetime import timezone
from typing import Literal, get_args

from epochal.protocol import limits
from epochal.protocol.base import check_metric_name, suggest
from epochal.protocol.runs import Status
from epochal.protocol.times import parse_time
from epochal_server.errors import Invalid

TEXT_FIELDS = ("name", "status", "group", "id", "owner")
_FIELDS = (*TEXT_FIELDS, "created", "duration", "tags")
SUMMARIES = ("last", "min", "max")
KEYED = ("config", "summary")
Value = str | int | float | bool | None | list["Value"]
Operator = Literal["==", "!=", "<", "<=", ">", ">=", "contains", "like", "ilike"]

_OPERATORS: dict[type, Operator] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_MIRRORED: dict[Operator, Operator] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_WORDS: dict[str, Value] = {"true": True, "false": False, "null": None, "inf": math.inf}
_TOKEN = re.compile(
    r"""(?P<prefix>(?i:[bfrtu]{0,2}))(?P<quote>"{3}|'{3}|"|')(?P<body>(?:\\.|[^\\])*?)(?:(?P=quote)|\\?$)
    | [a-zA-Z_\x80-\U0010ffff][\w\x80-\U0010ffff]*
    | (?P<number>(?i:0x[\da-f_]+ | 0[bo][\d_]+ | (?:\d[\d_]*\.?[\d_]* | \.\d[\d_]*) (?:e[-+]?\d[\d_]*)? j?))""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"""\\(?:(?P<unknown>[4-7][0-7]{2}|[^\\'"abfnrtvxuUN0-7])|.)""")
_KEYWORD_AFTER_NUMBER = ("and", "or", "not", "in", "is", "if", "else", "for")
_HABITS = (
    (r"(?<![=!<>])=(?!=)", "Compare with ==."),
    (r"&&|\bAND\b", "Write `and`."),
    (r"\|\||\bOR\b", "Write `or`."),
    (r"!(?!=)|\bNOT\b", "Write `not`."),
    (r"<>", "Write !=."),
    (r"[“”‘’]", "Use straight quotes."),  # noqa: RUF001
    (rf"(?<=[a-zA-Z_\]])\.(?:\d|(?:{'|'.join(keyword.kwlist)})\b)", 'Write that key as config["key"].'),
)
_TOO_DEEP = "it is at most 32 levels deep. Flatten it."


@dataclass(frozen=True)
class Operand:
    kind: str
    """One of the text fields or summaries, `created`, `duration`, `tags`, `config` or `summary`."""
    key: str = ""
    """The metric's name, or the config's keys joined by dots."""


@dataclass(frozen=True)
class Comparison:
    operand: Operand
    operator: Operator
    value: Value


@dataclass(frozen=True)
class Logic:
    operator: Literal["and", "or", "not"]
    terms: tuple["Condition", ...]


Condition = Comparison | Logic


@dataclass(frozen=True)
class Sort:
    operand: Operand
    descending: bool


def parse_filter(text: str) -> Condition:
    reader = Reader("filter", text)
    return reader.condition(reader.tree, 1)


def parse_sort(text: str) -> Sort:
    reader = Reader("sort", text)
    node, descending = reader.tree, False
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
        descending, node = isinstance(node.op, ast.USub), node.operand
    operand = reader.operand(node)
    if operand.kind == "tags":
        raise reader.error(node, "runs cannot be sorted by tags. Sort by name, created, a config key or a metric.")
    return Sort(operand, descending)


class Reader:
    """Reads a filter of runs. A subclass gives the same language other operands."""

    example = 'A filter looks like: config.lr < 0.01 and max("val/acc") > 0.9'

    def __init__(self, field: str, text: str) -> None:
        self._field = field
        self._comparisons = 0
        if len(text) > limits.FILTER_CHARS:
            raise Invalid(field, f"it has at most 4,096 characters, and this one has {len(text)}. Shorten it.")
        self._indent = len(text) - len(text.lstrip())
        self._text = re.sub(r"[\r\n\f]", " ", text.strip())
        if control := re.search("[\x00-\x08\x0b\x0e-\x1f\ud800-\udfff]", self._text):
            raise self._error_at(control.start(), "remove the control character.")
        bare = _TOKEN.sub(self._checked_token, self._text)
        if "#" in bare:
            raise self._error_at(bare.index("#"), 'a # belongs inside quotes, as in config["#layers"].')
        depth = 0
        for bracket in re.finditer(r"[][(){}]", bare):
            depth += 1 if bracket.group() in "([{" else -1
            if depth > limits.FILTER_DEPTH:
                raise self._error_at(bracket.start(), _TOO_DEEP)
        try:
            self.tree = ast.parse(self._text, mode="eval").body
        except SyntaxError as error:
            for pattern, advice in _HABITS:
                if found := re.search(pattern, bare):
                    typed = self._text[found.start() : found.end()]
                    raise self._error_at(found.start(), f"unexpected {typed!r}. {advice}") from None
            message = error.msg.partition(" (detected")[0].partition(". ")[0]
            index = error.offset - 1 if error.offset and error.offset > 0 else len(self._text)
            raise self._error_at(min(index, len(self._text)), f"{message}. {self.example}") from None
        except (RecursionError, MemoryError, ValueError):
            raise self._error_at(0, _TOO_DEEP) from None

    def _checked_token(self, token: re.Match[str]) -> str:
        """Refuses what Python's parser would only warn about, in the server's log, and blanks out quoted text."""
        if token["number"] and self._text.startswith(_KEYWORD_AFTER_NUMBER, token.end()):
            raise self._error_at(token.end(), "put a space after the number.")
        if not token["quote"]:
            return token.group()
        prefix = token["prefix"].lower()
        if prefix not in ("", "r", "u"):
            raise self._error_at(token.start(), f"remove the {token['prefix']} before the quotes.")
        for escape in _ESCAPE.finditer("" if prefix == "r" else token["body"]):
            if escape["unknown"]:
                raise self._error_at(token.start("body") + escape.start(), "unknown escape. Double the backslash.")
        return "0" * len(token.group())

    def _error_at(self, index: int, message: str) -> Invalid:
        position = self._indent + index + 1
        return Invalid(self._field, f"at position {position}, {message}", position=position)

    def error(self, node: ast.expr, message: str) -> Invalid:
        return self._error_at(len(self._text.encode()[: node.col_offset].decode()), message)

    def _source(self, node: ast.expr) -> str:
        return self._text.encode()[node.col_offset : node.end_col_offset].decode()

    def condition(self, node: ast.expr, depth: int) -> Condition:
        if depth > limits.FILTER_DEPTH + 1:
            raise self.error(node, _TOO_DEEP)
        match node:
            case ast.BoolOp(op, values):
                terms = tuple(self.condition(value, depth + 1) for value in values)
                return Logic("and" if isinstance(op, ast.And) else "or", terms)
            case ast.UnaryOp(ast.Not(), inner):
                return Logic("not", (self.condition(inner, depth + 1),))
            case ast.Compare(left, operators, rights):
                pairs = zip([left, *rights], operators, rights, strict=False)
                terms = tuple(self._comparison(*pair) for pair in pairs)
                return terms[0] if len(terms) == 1 else Logic("and", terms)
            case ast.BinOp(_, ast.BitAnd() | ast.BitOr()):
                raise self.error(node, "write `and` and `or`, not & and |.")
        raise self.error(node, f"{self._source(node)[:60]} is not compared with anything. {self.example}")

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Condition:
        if isinstance(operator, ast.In | ast.NotIn):
            return self._membership(left, isinstance(operator, ast.NotIn), right)
        symbol = _OPERATORS.get(type(operator))
        if symbol is None:
            raise self.error(left, "compare with == or !=, not with `is`.")
        if is_literal(left) and not is_literal(right):
            left, symbol, right = right, _MIRRORED.get(symbol, symbol), left
        return self._typed(self.operand(left), symbol, right)

    def _membership(self, left: ast.expr, negated: bool, right: ast.expr) -> Condition:
        if isinstance(right, ast.List | ast.Tuple | ast.Set):
            operand = self.operand(left)
            if not right.elts:
                raise self.error(right, "the list is empty. Put at least one value in it.")
            terms = tuple(self._typed(operand, "!=" if negated else "==", item) for item in right.elts)
            return Logic("and" if negated else "or", terms)
        operand, value = self.operand(right), self._value(left)
        if operand.kind not in (*TEXT_FIELDS, "column", "tags", *KEYED) or not isinstance(value, str):
            raise self.error(
                left, '`in` looks for text, as in "baseline" in tags, or in a list, as in config.seed in [1, 2].'
            )
        self._count(left)
        found = Comparison(operand, "contains", value)
        if not negated or operand.kind == "tags":
            return Logic("not", (found,)) if negated else found
        return Logic("and", (Comparison(operand, "contains", ""), Logic("not", (found,))))

    def _count(self, node: ast.expr) -> None:
        self._comparisons += 1
        if self._comparisons > limits.FILTER_COMPARISONS:
            raise self.error(
                node, f"it makes at most {limits.FILTER_COMPARISONS} comparisons. Use ranges instead of lists."
            )

    def _typed(self, operand: Operand, operator: Operator, node: ast.expr) -> Comparison:
        self._count(node)
        value = self._value(node)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if operand.kind == "tags":
            raise self.error(node, 'tags are a list. Write "baseline" in tags.')
        if operand.kind in SUMMARIES and not is_number:
            raise self.error(node, "a metric is compared with a number. Leave out any quotes.")
        if operand.kind == "duration" and not is_number:
            raise self.error(node, "duration is compared with a number of seconds.")
        if operand.kind == "created" and not is_number:
            value = self._time(node, value)
        if operand.kind in TEXT_FIELDS and not isinstance(value, str) and (operand.kind, value) != ("group", None):
            raise self.error(node, f"{operand.kind} is text. Put the value in quotes.")
        if operand.kind == "status" and value not in get_args(Status):
            raise self.error(node, f"there is no status {value!r}. {suggest(str(value), get_args(Status))}")
        if operator not in ("==", "!=") and not is_number and not isinstance(value, str | float):
            raise self.error(node, f"only numbers and text can be compared with {operator}. Use == or !=.")
        return Comparison(operand, operator, value)

    def _time(self, node: ast.expr, value: Value) -> float:
        try:
            moment = parse_time(str(value))
            return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
        except (ValueError, OverflowError):
            raise self.error(
                node, 'created is compared with a date, as in "2026-03-01" or "2026-03-01T12:00+01:00".'
            ) from None

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(str() as text):
                return self._plain(node, text)
            case ast.Constant(bool() | int() | float() | None as value):
                if isinstance(value, int) and value.bit_length() > 1000:
                    raise self.error(node, "that number is too large.")
                return value
            case ast.Name(word) if word in _WORDS:
                return _WORDS[word]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant() | ast.Name() as inner):
                if isinstance(number := self._value(inner), int | float) and not isinstance(number, bool):
                    return -number if isinstance(sign, ast.USub) else number
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.Name("nan" | "NaN"):
                raise self.error(node, 'NaN matches no comparison. Find it with: not last("loss") <= inf')
            case ast.Name(word):
                raise self.error(node, f'expected a value. For text, write "{word}".')
        raise self.error(node, "expected a number, text in quotes, True, False, None or a list.")

    def _plain(self, node: ast.expr, text: str) -> str:
        if re.search("[\x00\ud800-\udfff]", text):
            raise self.error(node, "remove the escape: no stored text has that character.")
        return text

    def operand(self, node: ast.expr) -> Operand:
        match node:
            case ast.Name(word) if word in _FIELDS:
                return Operand(word)
            case ast.Name("config"):
                raise self.error(node, 'name a key, as in config.lr or config["drop rate"].')
            case ast.Name("summary"):
                raise self.error(node, 'name a key, as in summary.accuracy or summary["test/acc"].')
            case ast.Name(word):
                if not (hint := suggest(word, _FIELDS)).endswith("?"):
                    hint = f'Write config.{word} for a setting, or last("{word}") for a metric.'
                raise self.error(node, f"{word!r} is unknown. {hint}")
            case ast.Call(ast.Name(word), [ast.Constant(str() as metric)], []) if word in SUMMARIES:
                try:
                    return Operand(word, check_metric_name(self._plain(node, metric)))
                except ValueError as error:
                    raise self.error(node, f"{error}.") from None
            case ast.Call(ast.Name(word)) if word in SUMMARIES:
                raise self.error(node, f'{word} takes one metric\'s name in quotes, as in {word}("val/acc").')
            case ast.Call(ast.Name(word)):
                raise self.error(node, f"there is no function {word!r}. {suggest(word, SUMMARIES)}")
            case ast.Attribute() | ast.Subscript():
                return self._keyed(node)
        raise self.error(
            node,
            "expected name, status, group, created, duration, tags, config.KEY, summary.KEY,"
            " or last, min or max of a metric.",
        )

    def _keyed(self, node: ast.expr) -> Operand:
        keys: list[str] = []
        while isinstance(node, ast.Attribute | ast.Subscript):
            if isinstance(node, ast.Attribute):
                # As it was typed: Python normalises names, and would turn the micro sign into a Greek letter.
                keys.append(self._source(node).rpartition(".")[2].strip())
            elif isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
                keys.append(self._plain(node.slice, node.slice.value))
            else:
                raise self.error(node.slice, 'a config key is text in quotes, as in config["drop rate"].')
            if len(keys) > limits.CONFIG_DEPTH:
                raise self.error(node, "a config is at most 32 levels deep.")
            node = node.value
        if not (isinstance(node, ast.Name) and node.id in KEYED):
            raise self.error(
                node,
                f"only config and summary have keys. Write config.{keys[0]} for a setting,"
                f' or last("{keys[0]}") for a metric.',
            )
        return Operand(node.id, ".".join(reversed(keys)))


def is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _WORDS
    return isinstance(node, ast.Constant | ast.UnaryOp | ast.List | ast.Tuple)
