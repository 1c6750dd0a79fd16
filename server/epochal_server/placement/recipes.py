"""Checks a recipe's config against the JSON schemas that workers report, so that the server needs no torch."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.base import suggest
from epochal.protocol.jobs import Recipe, RecipeInfo
from epochal_server.errors import Invalid
from epochal_server.models import Worker

# jsonschema is imported where it is used: it adds 10 MB to a server that may never see a recipe.


def offered(session: Session) -> list[Recipe]:
    """Every worker's version of each recipe, the most recently seen worker's first."""
    return [
        Recipe(name=name, **info)
        for recipes in session.scalars(select(Worker.recipes).order_by(Worker.last_seen.desc()))
        for name, info in recipes.items()
    ]


def check(session: Session, name: str, config: Mapping[str, Any], nodes: int = 1) -> None:
    """Accept what any worker would. Until a first worker has connected, accept everything."""
    if session.scalar(select(Worker.id).where(Worker.forgotten.is_(None)).limit(1)) is None:
        return
    recipes = offered(session)
    schemas = [recipe.config_schema for recipe in recipes if recipe.name == name]
    if not schemas:
        hint = suggest(name, {r.name for r in recipes}) if recipes else "Install the recipes extra on a worker."
        raise Invalid("recipe", f"no worker has a recipe named {name!r}. {hint}")
    if nodes > 1 and not any(recipe.several_nodes for recipe in recipes if recipe.name == name):
        raise Invalid("nodes", f"the recipe {name} trains on one node. Use the other nodes for other seeds.")
    faults = [_fault(name, schema, config) for schema in schemas]
    if faults[0] and all(faults):
        raise faults[0]


def check_changes(session: Session, name: str, config: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """`config` is as a rollback would leave it. It lacks the keys of `wanted` that are factors of a default."""
    known = {key for r in offered(session) if r.name == name for key in r.config_schema.get("properties", {})}
    if known and (key := min(wanted.keys() - known, default=None)):
        raise Invalid(f"rollback_set.{key}", f"the recipe {name} has no such setting. {suggest(key, known)}")
    check(session, name, config)


def check_schemas(recipes: Mapping[str, RecipeInfo]) -> None:
    for name, recipe in recipes.items():
        import jsonschema

        try:
            jsonschema.Draft202012Validator.check_schema(recipe.config_schema)
        except jsonschema.SchemaError as error:
            raise Invalid(f"recipes.{name}", f"config_schema is not a JSON schema: {error.message}.") from None


def _fault(recipe: str, schema: dict[str, Any], config: Mapping[str, Any]) -> Invalid | None:
    import jsonschema
    import referencing.exceptions

    # An empty registry keeps a schema's `$ref` from fetching anything.
    validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(dict(config)))
    except (referencing.exceptions.Unresolvable, RecursionError):
        return None  # The schema is at fault, not the job. The recipe checks its config again when it starts.
    if error is None:
        return None
    field = ".".join(map(str, ("config", *error.absolute_path)))
    if error.validator == "additionalProperties" and isinstance(error.schema, dict):
        known = error.schema.get("properties", {})
        key = next(key for key in error.instance if key not in known)
        return Invalid(f"{field}.{key}", f"the recipe {recipe} has no such setting. {suggest(key, known)}")
    return Invalid(field, f"{error.message[:500]}. Correct it; GET /api/v1/recipes gives each recipe's settings.")
