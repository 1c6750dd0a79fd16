"""The public form of a checkpoint policy."""

from collections.abc import Mapping
from typing import Any

from epochal._errors import checking_arguments
from epochal.protocol import policy as wire


class Policy(wire.Policy):
    """Which checkpoints the server keeps: the union of `last`, `best`, `every` and `unscored`, within `max_bytes`.

    For example `Policy(last=2, best=[{"metric": "val/acc", "mode": "max", "keep": 3}])`.
    """

    def __init__(self, **rules: Any) -> None:
        with checking_arguments():
            super().__init__(**rules)


PolicyLike = Policy | Mapping[str, Any]
