"""The parser alone."""

import random
import warnings

import pytest

from epochal_server.errors import Invalid
from epochal_server.search.language import Comparison, Operand, parse_filter, parse_sort

PIECES = [
    *"()[]{},.:;'\"\\#=<>!-+*/&|~@%$?_ \t\n\0éµ“\U0001f600\ud800",
    *("config", "config.a", "name", "status", "tags", "created", "last", "max", '("x")', "==", "<=", "!=", " == "),
    *("and", "or", "not", "in", "is", "if", "else", "for", "lambda", " and ", " or ", " in ", "None", "inf", "nan"),
    *("0", "1", "1.", ".5", "1e5", "1e999", "0x1f", "0b1", "0o7", "1j", "1_0", "9" * 400, "e", "f", "r", "b", "t", "u"),
    *('"a"', "'b'", '"""', "'''", r"\d", r"\777", r"\x0", r"\ud800", r"\N{", r"\0", r"\\"),
]
VALID = [
    'config.lr < 0.01 and config["drop rate"] == 0.1 and (max("val/acc") > 0.9 or "a" in tags) and status != "failed"',
    'not created > "2026-01-01" or config.a.b in [1, -2.5, "x", None, [True]]',
    '-last("é")',
    "name == 'abc'",
]


def test_any_text_is_parsed_or_refused_with_a_position_and_no_warning():
    rng = random.Random(4)
    parsed = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(8000):
            text = rng.choice(["", *VALID])
            for _ in range(rng.randint(1, 2 if text else 8)):
                at = rng.randint(0, len(text))
                text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 3]) :]
            for parse in (parse_filter, parse_sort):
                try:
                    parse(text)
                    parsed += 1
                except Invalid as error:
                    position = int(str(error).partition("at position ")[2].partition(",")[0])
                    assert 1 <= position <= len(text) + 1, text
                    assert str(error).encode(), text
            assert not caught, text
    assert parsed > 250


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        (r'r"a\d"', r"a\d"),
        (r'"a\\d\n\u00e9"', "a\\d\né"),
        ('"""a"#("""', 'a"#('),
        ("'1or = && 2'", "1or = && 2"),
        ("-1e-3", -0.001),
        ("true", True),
        ("(1, null)", [1, None]),
    ],
)
def test_literals(literal, value):
    expected = Comparison(Operand("config", "a1or"), "==", value)
    assert parse_filter(f"config.a1or == {literal}") == parse_filter(f"{literal} == config.a1or") == expected


@pytest.mark.parametrize("text", ["not " * 1000 + "a", "-" * 4000 + "1", "1+" * 2000 + "1", "config" + ".a" * 2000])
def test_long_chains_are_refused(text):
    with pytest.raises(Invalid, match="at position"):
        parse_filter(text + "<1")
