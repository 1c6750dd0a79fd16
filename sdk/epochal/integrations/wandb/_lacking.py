"""What W&B has and this module lacks. It is named either way, and only raises where going on would mislead."""

import sys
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


def name_real_client() -> None:
    """A library that imports `wandb` itself gets W&B's client, and what it logs never comes here."""
    if getattr(sys.modules.get("wandb"), "__dict__", {}).get("run") is not None:
        warn_once(
            "W&B's own client has a run in this process, and what is logged to that does not reach Epochal. In place"
            " of WandbLogger or report_to='wandb', use epochal.integrations.lightning or .huggingface."
        )


class Lacking:
    """Names the attribute of W&B's class that its stand-in does not have."""

    def __getattr__(self, name: str) -> Any:
        refuse(f"{type(self).__name__}.{name}")
