"""The SQL functions that SQLite and PostgreSQL spell differently."""

from typing import Any

from sqlalchemy import Boolean, Double, Integer, Text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


def _function(name: str, result: Any, sqlite: str, postgresql: str) -> type[FunctionElement[Any]]:
    function = type(name, (FunctionElement,), {"name": name, "type": result(), "inherit_cache": True})

    @compiles(function)
    def spell(call: FunctionElement[Any], compiler: SQLCompiler, **options: Any) -> str:
        template = sqlite if compiler.dialect.name == "sqlite" else postgresql
        return template.format(*(compiler.process(argument, **options) for argument in call.clauses))

    return function


_AS_GLOB = "replace(replace(replace(replace(replace({1}, '[', '[[]'), '*', '[*]'), '?', '[?]'), '%', '*'), '_', '?')"

Clock = _function(
    "clock", Double, "((julianday('now') - 2440587.5) * 86400.0)", "date_part('epoch', clock_timestamp())"
)
"""The database's clock, in seconds since 1970."""
by_code_point = _function("by_code_point", Text, "{0}", '(({0}) COLLATE "C")')
"""Text that compares and sorts the same whatever the database's locale."""
in_byte_range = _function("in_byte_range", Boolean, "({0} >= {1} AND {0} < {2})", "({0} ~>=~ {1} AND {0} ~<~ {2})")
"""From the second text up to the third. PostgreSQL reads it from an index with `text_pattern_ops`."""
position = _function("position", Integer, "instr({0}, {1})", "strpos({0}, {1})")
like = _function("like", Boolean, f"({{0}} GLOB {_AS_GLOB})", "({0} LIKE {1} ESCAPE '')")
"""It minds the case of letters, and has no escape character."""
lower = _function("lower", Text, "unicode_lower({0})", "lower({0})")
json_text = _function(
    "json_text", Text, "(SELECT j.value FROM json_each({0}) j WHERE j.key = {1})", "({0} ->> CAST({1} AS TEXT))"
)
"""The text under a key of a JSON object."""
json_texts = _function("json_texts", Text, "json_each({0})", "json_array_elements_text({0})")
"""The texts of a JSON array, as a table with the column `value`."""
unplanned = _function("unplanned", Boolean, "({0})", "coalesce({0}, false)")
"""PostgreSQL makes a join of each EXISTS under a top-level AND, and would plan hundreds of them for minutes."""
try_lock = _function("try_lock", Boolean, "1", "pg_try_advisory_xact_lock({0})")
"""Whether this transaction has got the lock of a number, without waiting. Only PostgreSQL has such locks."""
