"""What W&B has and this module lacks. It is named either way, and only raises where going on would mislead."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import epochal
from epochal.integrations._common import warn_once


class LackingError(epochal.UsageError, AttributeError):
    """It is an AttributeError too, so that `hasattr` can ask."""


def refuse(what: str, remedy: str = "") -> NoReturn:
    raise LackingError(f"epochal.integrations.wandb does not have {what}. {remedy}".strip())


def ignore(what: str, consequence: str = "It is ignored.") -> None:
    warn_once(f"epochal.integrations.wandb does not have {what}. {consequence}")


def ignore_arguments(call: str, arguments: Mapping[str, Any]) -> None:
    """One that asks for nothing, by being None, False or empty, is not worth a warning."""
    for name, value in arguments.items():
        if not (value is None or value is False or (isinstance(value, str | list | tuple | dict) and not value)):
            ignore(f"{call}({name}=...)")


def ignored_call(what: str, consequence: str = "It is ignored.") -> Callable[..., None]:
    return lambda *_, **__: ignore(what, consequence)


class Lacking:
    """Names the attribute of W&B's class that its stand-in does not have."""

    def __getattr__(self, name: str) -> Any:
        refuse(f"{type(self).__name__}.{name}")
