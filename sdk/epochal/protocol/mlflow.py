"""How MLflow's names and values appear in Epochal, alike for runs that are imported and runs that are logged live."""

import math
import re

from epochal.protocol import limits
from epochal.protocol.base import without_controls

DEFAULT_EXPERIMENT = "Default"
SYSTEM_TAG_PREFIX = "mlflow."
NAME_TAG = "mlflow.runName"
NOTES_TAG = "mlflow.note.content"
PARENT_TAG = "mlflow.parentRunId"

_WORDS = {"True": True, "False": False, "None": None}


def config_value(text: str) -> str | int | float | bool | None:
    """A param as a typed value, where `str` of that value gives the same text back."""
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    try:
        number = float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) and repr(number) == text else text


def shown_tag(key: str, value: str) -> str | None:
    """The run's tag for one of MLflow's, or None for a system tag and for one that does not fit."""
    tag = f"{key}={value}" if value else key
    fits = key and "=" not in key and len(tag) <= limits.LABEL_CHARS and without_controls(tag) == tag
    return tag if fits and not key.startswith(SYSTEM_TAG_PREFIX) else None


def run_name(name: str) -> str | None:
    return without_controls(name)[: limits.LABEL_CHARS] or None


def project_name(experiment: str) -> str:
    """`/team/mnist` becomes `team-mnist`."""
    if experiment == DEFAULT_EXPERIMENT:
        return "default"
    name = without_controls(experiment).strip("/ ").replace("/", "-")[: limits.PROJECT_NAME_CHARS].strip()
    return name if name.strip(".") else "experiment"
