"""Fetches lineage whole."""

from typing import Any

from epochal._transport import Transport


def fetch(transport: Transport, address: str) -> Any:
    """Only `used_by` comes in pages."""
    found = transport.call("GET", address)
    cursor = found.pop("next_cursor")
    while cursor is not None:
        page = transport.call("GET", address, params={"cursor": cursor})
        found["used_by"] += page["used_by"]
        cursor = page["next_cursor"]
    return found
