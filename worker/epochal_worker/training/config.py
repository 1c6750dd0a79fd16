"""The base of a recipe's settings."""

import re
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator


def _check_interval(value: object) -> object:
    if not (isinstance(value, str) and re.fullmatch(r"(?=.*[1-9])[0-9]*\.?[0-9]+[smhd]", value)):
        raise ValueError("it takes a time above zero with its unit, such as 90s, 10m or 2h.")
    return value


Interval = Annotated[str, BeforeValidator(_check_interval)]
"""A setting that is a length of time, as `epochal.init` takes for `save_every`."""


class RecipeConfig(BaseModel):
    """Rejects an unknown key, and suggests the nearest one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                near = get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(cls.model_fields)}."
                raise ValueError(f"there is no setting {key!r}. {hint}")
        return given
