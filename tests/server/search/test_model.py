"""Random filters and sorts give what a plain Python model gives."""

import math
import operator
import random

from epochal.protocol.base import spell

COMPARE = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
NUMBERS = [-math.inf, -1, 0, 0.5, 1, 1.0, 8, 128, math.inf]
TEXTS = ["B", "a", "a b", "ab", "é", "1", "%", "😀"]
MIXED = [*NUMBERS, *TEXTS, "", True, False, None, 2**53 + 1]
CHOICES = {"name": TEXTS, "group": TEXTS, "config.x": MIXED, "config.n.y": MIXED} | {
    f'{which}("m")': NUMBERS for which in ("last", "min", "max")
}


def ranked(value):
    """Numbers, then text, then booleans, then None."""
    return {str: 1, bool: 2, type(None): 3}.get(type(value), 0), value


def random_run(rng, add, index):
    """Its operands' values, without the missing and the NaN."""
    x, y = (rng.choice([*MIXED, math.nan, math.nan]) for _ in range(2))
    points = rng.choices([*NUMBERS[1:-1], math.nan], k=rng.randint(0, 3))
    name, group, tags = f"{rng.choice(TEXTS)}{index}", rng.choice([*TEXTS[:3], None]), rng.sample(TEXTS, 3)
    wire = [spell(value) if isinstance(value, float) else value for value in (x, y, *points)]
    add(name, {"m": wire[2:]} if points else {}, config={"x": wire[0], "n": {"y": wire[1]}}, tags=tags, group=group)
    values = {"name": name, "tags": tags, "config.x": x, "config.n.y": y, "group": group or math.nan}
    if numbers := [point for point in points if not math.isnan(point)]:
        values |= {'last("m")': points[-1], 'min("m")': min(numbers), 'max("m")': max(numbers)}
    return {key: value for key, value in values.items() if not (isinstance(value, float) and math.isnan(value))}


def random_filter(rng, depth):
    """Its text, and a function that says whether a run matches."""
    if depth and rng.random() < 0.7:
        (left, one), (right, other) = random_filter(rng, depth - 1), random_filter(rng, depth - 1)
        return rng.choice(
            [
                (f"({left} and {right})", lambda run: one(run) and other(run)),
                (f"({left} or {right})", lambda run: one(run) or other(run)),
                (f"not {left}", lambda run: not one(run)),
            ]
        )
    if rng.random() < 0.1:
        tag = rng.choice(TEXTS)
        return f"{tag!r} in tags", lambda run: tag in run["tags"]
    operand = rng.choice(list(CHOICES))
    kind, value = ranked(rng.choice(CHOICES[operand]))
    symbol = rng.choice(list(COMPARE)[: 6 if kind < 2 else 2])

    def matches(run):
        if operand not in run:
            return False
        if ranked(run[operand])[0] != kind:
            return symbol == "!="
        return getattr(operator, COMPARE[symbol])(run[operand], value)

    return f"{operand} {symbol} {value!r}", matches


def test_random_filters_and_sorts(add, find):
    rng = random.Random(7)
    newest_first = [random_run(rng, add, index) for index in range(24)][::-1]
    for _ in range(60):
        text, matches = random_filter(rng, 3)
        operand, descending = rng.choice(list(CHOICES)), rng.random() < 0.5
        found = [run for run in newest_first if matches(run)]
        expected = sorted((r for r in found if operand in r), key=lambda r: ranked(r[operand]), reverse=descending)
        expected += [run for run in found if operand not in run]
        sort = "-" * descending + operand
        assert find(text, sort, rng.choice([5, 100])) == [run["name"] for run in expected], (text, sort)
