"""The values that the upgrade from 0.1.0 has masked. They are kept sealed, since a script may read its config back."""

from typing import Any

from epochal.protocol.base import merge_config
from epochal.protocol.secrets import mask_config
from epochal_server.db.sealed import unreadable
from epochal_server.models import Run

CONFIG = "config"


def keep(run: Run, place: str, value: Any, masked: Any) -> None:
    run.originals = merge_config(run.originals or {}, {place: _hidden(value, masked)})


def _hidden(value: Any, masked: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _hidden(item, masked[key]) for key, item in value.items() if item != masked[key]}


def pass_on(source: Run, fork: Run) -> None:
    if fork.owner == source.owner and (config := (source.originals or {}).get(CONFIG)):
        fork.originals = {CONFIG: config}


def config_of(run: Run) -> dict[str, Any]:
    """Only for the run's own script."""
    return _restored(run.config, (run.originals or {}).get(CONFIG, {}))


def _restored(config: dict[str, Any], hidden: dict[str, Any]) -> dict[str, Any]:
    restored = dict(config)
    for key in config.keys() & hidden.keys():
        if isinstance(config[key], dict) and isinstance(hidden[key], dict):
            restored[key] = _restored(config[key], hidden[key])
        elif config[key] == mask_config(hidden[key], key) and not unreadable(hidden[key]):
            restored[key] = hidden[key]
    return restored
