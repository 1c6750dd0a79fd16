"""Changes that the comparers report and that break no program, each with the reason.

The comparers go by spelling, so they cannot tell that `Sequence[str]` takes all that `list[str]` did. A key is a line
of the failure's message, without the release: "epochal.init: tags no longer takes list[str]".
"""

HARMLESS: dict[str, str] = {}
