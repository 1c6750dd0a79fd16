"""Where S3 is and who asks, found as AWS's own tools find it: in variables, a profile, a web identity or a role."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from epochal_server.errors import StartupError, Unavailable

NO_KEYS = "AWS gave no keys"


class Account:
    def __init__(self) -> None:
        self._key, self._secret = _variable("AWS_ACCESS_KEY_ID"), _variable("AWS_SECRET_ACCESS_KEY")
        if bool(self._key) != bool(self._secret):
            raise StartupError(
                "An S3 store needs keys in both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither."
            )
        profile = {} if self._key else self._profile()
        self.region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region") or "us-east-1"
        endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT") or profile.get("endpoint_url")
        self.endpoint = checked("AWS_ENDPOINT_URL", endpoint) if endpoint else None

    @cached_property
    def _session(self) -> Any:
        import botocore.session  # It adds 15 MB to a server that has its keys.

        return botocore.session.get_session()

    def _profile(self) -> dict[str, str]:
        with _asking_aws():
            return dict(self._session.get_scoped_config())

    def keys(self) -> Any:
        """As botocore's signers take them. Those of a role last for at least ten minutes more."""
        from botocore.credentials import ReadOnlyCredentials

        if self._key:
            return ReadOnlyCredentials(self._key, self._secret, _variable("AWS_SESSION_TOKEN", "AWS_TOKEN"))
        try:
            return self._session.get_credentials().get_frozen_credentials()
        except Exception:
            raise Unavailable(f"The server cannot use its store: {NO_KEYS}. Try again.") from None

    def credentials(self) -> dict[str, Any]:
        """Options for obstore's client, which left to itself would look for a role for minutes where there is none."""
        if self._key:
            return {"access_key_id": self._key, "secret_access_key": self._secret}
        self._session.set_config_variable("region", self.region)
        with _asking_aws():
            if found := self._session.get_credentials():
                found.get_frozen_credentials()
        if not found:
            raise StartupError(
                "An S3 store needs keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give this"
                " machine a role."
            )

        def provide() -> dict[str, Any]:
            try:
                keys = found.get_frozen_credentials()
            except Exception:
                raise OSError(NO_KEYS) from None
            # botocore renews them at least ten minutes before they end, and obstore asks five before this.
            until = datetime.now(timezone.utc) + timedelta(minutes=5, seconds=30)
            pair = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
            return {**pair, "token": keys.token, "expires_at": until}

        return {"credential_provider": provide}


@contextmanager
def _asking_aws() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:300]
        raise StartupError(f"Cannot get keys for the S3 store: {cause}. Check the AWS_* variables.") from None


def _variable(*names: str) -> str | None:
    for name in names:
        if value := os.environ.get(name, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise StartupError(f"{name} holds a character that is not printable ASCII. Set it again.")
            return value
    return None


def checked(name: str, endpoint: str) -> str:
    with suppress(ValueError):
        if re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", endpoint) and urlsplit(endpoint).port != 0:
            return endpoint.rstrip("/")
    raise StartupError(f"{name} must look like https://HOST or http://HOST:PORT, with no password in it.")
