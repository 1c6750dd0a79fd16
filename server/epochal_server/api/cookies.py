"""The browser's cookies."""

import math
import re

from fastapi import Request, Response

from epochal_server.settings import Settings


def cookie_name(request: Request, purpose: str = "session") -> str:
    # Browsers share cookies among the ports of a host, which would let two servers sign each other out.
    port = re.search(r":(\d{1,5})$", request.headers.get("host", ""))
    return f"epochal_{purpose}_{port.group(1)}" if port else f"epochal_{purpose}"


def set_cookie(
    settings: Settings, request: Request, response: Response, value: str, seconds: float, purpose: str = "session"
) -> None:
    """With no seconds, it is deleted. The cookie of a sign-in under way must outlast a visit to another site."""
    response.set_cookie(
        cookie_name(request, purpose),
        value,
        max_age=math.ceil(seconds),
        path=settings.root_path or "/",
        httponly=True,
        samesite="strict" if purpose == "session" else "lax",
        secure=request.headers.get("origin", "").startswith("https:"),
    )
