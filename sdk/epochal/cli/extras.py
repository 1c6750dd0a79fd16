"""Explains a missing extra in one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from epochal._errors import UsageError


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of a command that the bare install cannot run."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This command needs the extra '{extra}' ({error.name} is missing)."
            f' Install epochal[{extra}]; in a checkout: pip install ".[{extra}]"'
        ) from None
