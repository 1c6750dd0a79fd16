"""One browser's way to the provider and back. It lives in that browser's cookie, so any server can finish it."""

import base64
import hashlib
import hmac
import re
import secrets

from pydantic import Field

from epochal.protocol.signin import BeginSignOn, FinishSignOn
from epochal_server.auth.rates import Rate
from epochal_server.errors import Unauthorized

SECONDS = 15 * 60
ONCE = Rate("uses of one sign-in", 1, 2 * SECONDS)


class Flow(BeginSignOn):
    """`state`, `nonce` and PKCE's verifier are hashes of all of it, so none of them fits another cookie."""

    begun: int
    secret: str = Field(default_factory=lambda: secrets.token_urlsafe(32))

    @property
    def cookie(self) -> str:
        return base64.urlsafe_b64encode(self.model_dump_json().encode()).decode().rstrip("=")

    @property
    def state(self) -> str:
        return self._hash("state")

    @property
    def nonce(self) -> str:
        return self._hash("nonce")

    @property
    def verifier(self) -> str:
        return self._hash("verifier")

    def _hash(self, purpose: str) -> str:
        return hashlib.sha256(f"{purpose} {self.cookie}".encode()).hexdigest()


def stale() -> Unauthorized:
    message = "This sign-in was begun in another browser or tab, took too long, or has been used. Sign in again."
    return Unauthorized(message, field="state", code="wrong_state")


def resume(cookie: str, answer: FinishSignOn, issuer: str | None, moment: float) -> tuple[Flow, str]:
    """The flow that the provider's answer belongs to, and the answer's code."""
    try:
        flow = Flow.model_validate_json(base64.urlsafe_b64decode(cookie + "=="))
    except ValueError:
        raise stale() from None
    if not hmac.compare_digest(flow.state.encode(), answer.state.encode()) or flow.begun < moment - SECONDS:
        raise stale()
    if answer.iss not in (None, issuer):
        raise Unauthorized("The answer is from another provider than this server's.", field="iss", code="wrong_issuer")
    if answer.error or not answer.code:
        raise Unauthorized(f"The provider did not sign you in ({keyword(answer.error)}).", code="provider_refused")
    return flow, answer.code


def keyword(word: object) -> str:
    """The name of a provider's error. Free text is never shown, since anyone can put some in a link."""
    return word if isinstance(word, str) and re.fullmatch(r"[a-z_]{1,40}", word) else "no reason given"
