"""The Python names and signatures, read from the source, since importing the integrations takes many seconds.

Each name has one line: `def (PARAMETERS) -> TYPE`, `class (BASES)`, `value: TYPE`, `fields (NAMES)` or `type: TYPE`.
"""

import ast
import inspect
import re
import textwrap
from typing import NamedTuple

import griffe

from tests.release.records import ROOT

_P = inspect.Parameter
_KINDS = {
    griffe.ParameterKind.positional_only: _P.POSITIONAL_ONLY,
    griffe.ParameterKind.positional_or_keyword: _P.POSITIONAL_OR_KEYWORD,
    griffe.ParameterKind.var_positional: _P.VAR_POSITIONAL,
    griffe.ParameterKind.keyword_only: _P.KEYWORD_ONLY,
    griffe.ParameterKind.var_keyword: _P.VAR_KEYWORD,
}
_OPERATORS = re.compile(r"__(init|call|enter|exit|len|iter|next|getitem|setitem|contains|eq|hash|bool)__")
_LINE = re.compile(r"(async def|def|class|fields|type|value):? ?(.*)")
_INTERNAL = re.compile(
    r"epochal\.(Checkpoint|Media|Run|RunHandle|SweepHandle|Writer)\.__init__"  # Epochal makes these.
    r"|epochal\.integrations\..*\.(on_\w+|setup|teardown)"  # The framework calls these.
    r"|epochal\.Policy\.layer|.*\.model_config"
)


def describe():
    loader = griffe.GriffeLoader(search_paths=[ROOT / "sdk", ROOT / "worker"], allow_inspection=False)
    sdk, training = loader.load("epochal"), loader.load("epochal_worker")["training"]
    modules = [sdk, *sdk["integrations"].modules.values(), training, *training.modules.values()]
    found = describe_modules(module for module in modules if not module.is_alias and module.name[0] != "_")
    return {name: line for name, line in found.items() if not _INTERNAL.fullmatch(name)}


def describe_modules(modules):
    """What they list in `__all__`."""
    exported = {f"{m.path}.{name}": _exported(m, str(name)) for m in modules for name in m.exports or ()}
    public = {item.path for item in exported.values()}
    found = {}
    for name, item in exported.items():
        if item.is_class:
            found |= _class(name, item, public)
        elif item.is_function:
            found[name] = _function(item)
        else:
            is_type = re.match("[A-Z][a-z]", item.name)
            found[name] = f"type: {_type(item.value)}" if is_type else "value"
    return dict(sorted(found.items()))


def _exported(module, name):
    item = _target(module[name])
    return _target(item[name]) if item.is_module else item  # A function hides the module that it is named after.


def _target(item):
    return item.final_target if item.is_alias else item


def _class(name, item, public):
    family = [item, *item.mro()]
    outside = {base.canonical_path for member in family for base in member.bases if not _lookup(base)}
    bases = {base.name for base in family[1:] if base.path in public} | outside - {"abc.ABC", "typing.Generic"}
    found = {name: f"class ({', '.join(sorted(bases))})"}
    if "typing.NamedTuple" in outside:
        fields = [key for key, one in item.members.items() if one.is_attribute and "property" not in one.labels]
        found[f"{name}._fields"] = f"fields ({', '.join(fields)})"  # Programs unpack it, so it cannot even grow.
    members = {key: _target(member) for key, member in item.all_members.items()}
    for key, member in members.items():
        if key[0] != "_" or _OPERATORS.fullmatch(key):
            if member.is_function:
                found[f"{name}.{key}"] = _function(member)
            else:
                found[f"{name}.{key}"] = f"value: {_type(member.annotation)}" if member.annotation else "value"
    for key in {key for member in family for key in _assigned(member)} - members.keys():
        found[f"{name}.{key}"] = "value"
    return found


def _assigned(item):
    """griffe misses `self.a, self.b = ...`."""
    for node in ast.walk(ast.parse(textwrap.dedent(item.source))):
        stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if stored and ast.unparse(node.value) == "self" and node.attr[0] != "_":
            yield node.attr


class _Source(str):
    __repr__ = str.__str__


def _function(item):
    is_bound = item.parent.is_class and "staticmethod" not in item.labels
    parameters = []
    for given in list(item.parameters)[is_bound:]:
        kind, annotation = _KINDS[given.kind], given.annotation
        if isinstance(annotation, griffe.ExprSubscript) and str(annotation.left) == "Unpack":
            for key, field in _lookup(annotation.slice).attributes.items():
                parameters.append(_P(key, _P.KEYWORD_ONLY, default=_Source("..."), annotation=_type(field.annotation)))
            continue
        has_default = given.default is not None and kind not in (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)
        default = _Source(_value(given.default)) if has_default else _P.empty
        parameters.append(_P(given.name, kind, default=default, annotation=_type(annotation)))
    returns = _type(item.returns)
    if any(decorator.callable_path == "contextlib.contextmanager" for decorator in item.decorators):
        returns = _Source(f"AbstractContextManager[{returns.partition('[')[2]}")
    signature = inspect.Signature(parameters, return_annotation=returns)
    return f"{'async ' if 'async' in item.labels else ''}def {signature}"


def _lookup(expression):
    """The definition that a name leads to, if it is ours."""
    if not isinstance(expression, griffe.ExprName | griffe.ExprAttribute):
        return None
    first = expression if isinstance(expression, griffe.ExprName) else expression.first
    try:
        return _target(first.parent.modules_collection[expression.canonical_path])
    except (AttributeError, KeyError, griffe.AliasResolutionError):
        return None


def _value(expression):
    constant = _lookup(expression)
    return _value(constant.value) if constant and constant.is_attribute else str(expression)


def _type(expression):
    return _Source(" | ".join(dict.fromkeys(_alternatives(expression))))


def _alternatives(expression):
    """With aliases spelled out, so that renaming one changes nothing and narrowing one shows."""
    if isinstance(expression, griffe.ExprBinOp):
        return [*_alternatives(expression.left), *_alternatives(expression.right)]
    if isinstance(expression, griffe.ExprSubscript) and str(expression.left) in ("Literal", "Annotated"):
        parts = getattr(expression.slice, "elements", [expression.slice])
        return [f"Literal[{part}]" for part in parts] if str(expression.left) == "Literal" else _alternatives(parts[0])
    ours = _lookup(expression)
    if ours and ours.is_attribute and not isinstance(ours.value, griffe.ExprCall):
        return _alternatives(ours.value)
    return [ours.name if ours else "Any" if expression is None else str(expression)]


def breaks(old, new):
    for name, before in old.items():
        if name not in new:
            if name.rpartition(".")[0] not in old.keys() - new.keys():
                yield name, "is gone"
        elif new[name] != before:
            yield from ((name, what) for what in _changes(name, before, new[name]))
    for name in sorted(new.keys() - old.keys()):
        owner = name.removesuffix(".__init__")
        if owner != name and old.get(owner) == "class ()":
            yield from ((name, what) for what in _function_changes("def () -> None", new[name]))


def _changes(name, old, new):
    (kind, before), (new_kind, after) = (_LINE.fullmatch(line).groups() for line in (old, new))
    if kind != new_kind or kind == "fields":
        yield f"was `{old}`, and is `{new}`"
    elif kind == "class":
        bases = [set(re.findall(r"[\w.]+", text)) for text in (before, after)]
        yield from (f"no longer derives from {base}" for base in sorted(bases[0] - bases[1]))
    elif kind == "type":
        yield from (f"no longer includes {lost}" for lost in _beyond(before, after))
    elif kind == "value":
        yield from (f"can now be {extra}" for extra in (_beyond(after, before) if before and after else ()))
    elif not _OPERATORS.fullmatch(name.rpartition(".")[2]) or name.endswith(("__init__", "__call__")):
        yield from _function_changes(old, new)


class _Parameter(NamedTuple):
    name: str
    position: int | None
    by_name: bool
    default: str | None
    type: str


def _parse(line):
    """The named parameters, which of `*` and `**` it has, and its return type."""
    function = ast.parse(f"{line.replace('def ', 'def f', 1)}: ...").body[0]
    given = function.args
    placed = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(placed) - len(given.defaults)) + given.defaults + given.kw_defaults
    parameters = [
        _Parameter(
            one.arg,
            index if one in placed else None,
            one not in given.posonlyargs,
            default and ast.unparse(default),
            ast.unparse(one.annotation),
        )
        for index, (one, default) in enumerate(zip([*placed, *given.kwonlyargs], defaults, strict=True))
    ]
    stars = {star for star, one in (("*args", given.vararg), ("**kwargs", given.kwarg)) if one}
    return parameters, stars, ast.unparse(function.returns)


def _function_changes(old_line, new_line):
    (olds, old_stars, old_type), (news, new_stars, new_type) = _parse(old_line), _parse(new_line)
    matched = set()
    for old in olds:
        new = next((p for p in news if (p.name == old.name if old.by_name else p.position == old.position)), None)
        if new is None:
            yield f"its parameter {old.name} is gone"
            continue
        matched.add(new)
        if old.by_name and not new.by_name:
            yield f"{old.name} can no longer be passed by name"
        if old.position not in (None, new.position):
            yield f"{old.name} is no longer argument {old.position + 1}"
        if old.default is not None and new.default is None:
            yield f"{old.name} is now required"
        elif old.default not in (None, "...", new.default):
            yield f"the default of {old.name} was {old.default}, and is {new.default}"
        yield from (f"{old.name} no longer takes {lost}" for lost in _beyond(old.type, new.type))
    for new in (p for p in news if p not in matched):
        if new.default is None:
            yield f"its new parameter {new.name} is required"
        elif new.position is not None and "*args" in old_stars:
            yield f"its new parameter {new.name} takes the first of *args"
    yield from (f"no longer takes {star}" for star in sorted(old_stars - new_stars))
    if old_type != "None":
        yield from (f"can now return {extra}" for extra in _beyond(new_type, old_type))


def _beyond(narrow, wide):
    """The alternatives of one type that another lacks. It goes by their spelling, and knows no subtypes."""

    def split(node):
        return [*split(node.left), *split(node.right)] if isinstance(node, ast.BinOp) else [ast.unparse(node)]

    narrow, wide = (split(ast.parse(text, mode="eval").body) for text in (narrow, wide))
    if {"Any", "object"} & {*wide}:
        return []
    return [one for one in narrow if one not in wide and not (one.startswith("Literal['") and "str" in wide)]
