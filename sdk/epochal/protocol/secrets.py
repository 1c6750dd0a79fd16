"""Recognises the passwords and tokens in a config, a command line or an environment. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

MASK = "***"
_SERVICES = (
    "hf|hub|face|api|auth|access|bearer|refresh|session|private|secret|github|gitlab|wandb|slack|bot|epochal|admin"
)
_VENDORS = "openai|anthropic|comet|neptune|clearml|mlflow|kaggle|aws|account"
_NAME = re.compile(
    rf"(^|_)(password|passwd|db_pass|hf_auth|passphrase|secret|apikey|authorization|({_SERVICES}|{_VENDORS})_?(token|key))$|^token$"
)
_MAYBE = re.compile(r"(^|_)(token|auth|pass)$")
"""In a model's config, most tokens are words."""
_RANDOM = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w.+/=:-]{16,}")
_NOT_SECRET = frozenset({"", MASK, "???", "true", "false", "none", "null", "0", "1"})
_SHAPE = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abp]-[\w-]{20,}"
    r"|sk-(?:ant-|proj-)[\w-]{30,}|sk-[A-Za-z0-9]{32,})|://[^\s/:@]{0,256}:([^\s/@]{1,256})@"
)


def is_secret(name: object, value: object) -> bool:
    if not isinstance(value, str) or value.lower() in _NOT_SECRET or value.startswith(("<", "${", "{config.")):
        return False
    last = str(name).rpartition(".")[2]
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", last).lower().strip("_")
    return bool(_NAME.search(words) or (_MAYBE.search(words) and _RANDOM.fullmatch(value)))


def in_config(value: object, name: object = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from in_config(item, key)
    elif isinstance(value, list):
        yield from (secret for item in value for secret in in_config(item, name))
    elif isinstance(value, str):
        yield from [value] if is_secret(name, value) else (found[1] or found[0] for found in _SHAPE.finditer(value))


def mask_config(value: Any, name: object = "") -> Any:
    if isinstance(value, dict):
        return {key: mask_config(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_config(item, name) for item in value]
    return MASK if is_secret(name, value) else mask_shapes(value) if isinstance(value, str) else value


def mask_shapes(text: str) -> str:
    """Hides what gives itself away: a well-known kind of token, or the password in an address."""
    return _SHAPE.sub(lambda found: found[0].replace(f":{found[1]}@", f":{MASK}@") if found[1] else MASK, text)


def in_command(command: Sequence[str]) -> Iterator[str]:
    """After a flag, or after `=`. One argument may be a whole line for a shell."""
    words = [word.strip("'\"") for argument in command for word in argument.split()]
    for flag, value in [*pairwise(command), *pairwise(words)]:
        if re.fullmatch(r"--?[\w.-]+", flag) and not value.startswith(("-", "$")) and is_secret(flag, value):
            yield value
    for word in words:
        name, _, value = word.partition("=")
        yield from () if value.startswith("$") else in_config(value.strip("'\"") or word, name if value else "")


def mask_command(command: Sequence[str]) -> list[str]:
    found = sorted(set(in_command(command)), key=len, reverse=True)
    whole = re.compile(rf"(?<![^\s='\":])({'|'.join(map(re.escape, found))})(?![^\s'\"@])")
    return [whole.sub(MASK, argument) if found else argument for argument in command]


def mask_environment(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What an attempt reports. A package may have any name, and its version is no secret."""
    return {**fields, **mask_request({name: fields[name] for name in ("command", "git") if name in fields})}


def mask_request(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The body of a request that starts or changes a run, a job or a sweep."""
    masked: dict[str, Any] = mask_config(dict(fields))
    if command := fields.get("command"):
        masked["command"] = mask_command(command)
    if isinstance(given := fields.get("secrets"), dict):
        masked["secrets"] = {name: value and MASK for name, value in given.items()}
    if parameters := fields.get("parameters"):
        masked["parameters"] = {name: mask_parameter(name, parameter) for name, parameter in parameters.items()}
    return masked


def mask_parameter(name: str, parameter: Mapping[str, Any]) -> dict[str, Any]:
    return {key: mask_config(value, name) for key, value in parameter.items()}
