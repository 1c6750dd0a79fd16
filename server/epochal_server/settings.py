"""The server's settings, from flags and from `EPOCHAL_*` variables."""

from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from epochal.protocol.alerts import check_email

_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def is_private_channel(url: str) -> bool:
    """Whether nobody on the network can read or change what is sent there."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or parts.scheme not in ("http", "https"):
            return False
        return parts.scheme == "https" or is_loopback(parts.hostname)
    except ValueError:
        return False


def admitted(listed: str | None) -> dict[str, str]:
    """The role for each name in a list such as `a=viewer,b=none`."""
    pairs = [entry.rpartition("=")[::2] for entry in listed.split(",")] if listed else []
    if not all(name.strip() and role.strip() in ("none", "viewer", "member") for name, role in pairs):
        raise ValueError("must be NAME=ROLE, with commas between several. A role is none, viewer or member")
    return {name.strip(): role.strip() for name, role in pairs}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="EPOCHAL_", env_ignore_empty=True, hide_input_in_errors=True)

    data: Path
    data_lasts: bool = False
    """Says that an empty data folder outlasts the only server, so an upgrade on PostgreSQL may keep a key there."""
    db: str | None = None
    store: str | None = None
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8642
    root_path: str = ""
    public_url: str | None = None
    trusted_proxies: str | None = None
    """The addresses or networks of proxies that set `X-Forwarded-For`, which then gives callers' addresses."""
    admin_token: SecretStr | None = None
    """The admin's token. By default the server makes one and writes it to `admin-token` in the data folder."""
    oidc_issuer: str | None = None
    """The OpenID Connect provider for [single sign-on](signin.md#single-sign-on), spelt exactly as it spells itself."""
    oidc_client_id: str | None = None
    """This server's client id at the provider."""
    oidc_client_secret: SecretStr | None = None
    """That client's secret. A public client has none."""
    oidc_scopes: str = "openid email profile"
    """The scopes that the provider is asked for. Some give groups only with `groups`."""
    oidc_domains: str | None = None
    """Domains whose verified emails need no invitation, each with a role in every project: `example.org=viewer`."""
    oidc_groups: str | None = None
    """The provider's groups that need no invitation, each with a role in every project: `ml=member,staff=none`."""
    oidc_groups_claim: str = "groups"
    """The claim that lists a person's groups."""
    oidc_session_seconds: _Seconds = 24 * 3600
    """How long a browser stays signed in before the provider is asked again."""
    oidc_timeout_seconds: _Seconds = 10
    """How long the provider may take over one step of a sign-in."""
    worker_token_file: Path | None = None
    """If there is no such file, the server makes a token with the scope `work` and writes it there."""
    secret_key: SecretStr | None = None
    """The key that seals secrets, the same for all servers. During a rotation: the new key, a comma, and the old."""
    secret_key_file: Path | None = None
    """A file of such keys, one a line. By default it is `secret-key` in the data folder, which the server makes."""
    lease_seconds: _Seconds = 60
    """How long an attempt or a worker may be silent before it counts as gone."""
    declaration_seconds: _Seconds = 24 * 3600
    """How long an upload may stay unfinished before its blobs are collected."""
    download_hold_seconds: _Seconds = 10
    """How long a pruned checkpoint outlives its last download, so that a client can go on to its next file."""
    settle_seconds: _Seconds = 600
    """How long a logged score must stand to be final, if its writer does not go on to another checkpoint."""
    silence_seconds: _Seconds = 1800
    """How long a run of MLflow's client may log nothing before it is `lost`."""
    trash_seconds: _Seconds = 14 * 24 * 3600
    """How long a deleted run or project can be brought back."""
    audit_days: Annotated[float, Field(ge=0, le=1e6)] = 400
    """How many days the audit log keeps an entry. With 0 it keeps them for ever."""
    store_timeout_seconds: _Seconds = 30
    """How long S3 may take over one request, which carries at most one blob."""
    direct_transfers: bool = True
    """Whether clients that can reach an S3 store move blobs to and from it themselves."""
    store_public_url: str | None = None
    """The S3 store's endpoint as clients reach it, if that is not `AWS_ENDPOINT_URL`."""
    link_seconds: Annotated[int, Field(ge=1, le=3600)] = 600
    """How long a client's signed address for one blob works."""
    alert_seconds: _Seconds = 5
    """How often events are read for alerts, while there is a webhook."""
    alert_quiet_seconds: _Seconds = 300
    """The least time between two alerts of one kind for one run, and between two emails of one webhook."""
    alert_networks: str | None = None
    """Internal networks that users' webhooks may reach all the same, such as `10.1.2.0/24,10.9.0.7`."""
    smtp_url: SecretStr | None = None
    """The mail server for alerts: `smtp://USER:PASSWORD@HOST:587` for STARTTLS, or `smtps://` for TLS."""
    smtp_from: str | None = None
    """The address that emails come from. It goes with `EPOCHAL_SMTP_URL`."""
    low_space_bytes: int = 2 * 1024**3
    """With less room than this, a folder store warns."""

    @field_validator("root_path")
    @classmethod
    def _one_leading_slash(cls, path: str) -> str:
        return f"/{path.strip('/')}".rstrip("/")

    @field_validator("public_url", "store_public_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url and url.rstrip("/")

    @field_validator("alert_networks", "trusted_proxies")
    @classmethod
    def _are_networks(cls, listed: str | None) -> str | None:
        return listed and ",".join(str(ip_network(one)) for one in listed.replace(",", " ").split())

    @field_validator("oidc_issuer")
    @classmethod
    def _is_issuer(cls, url: str | None) -> str | None:
        if url is not None and (not is_private_channel(url) or set(url) & set("?#@ ")):
            raise ValueError("must be an https:// address with no query. Plain http:// is only for loopback")
        return url

    @field_validator("oidc_client_id")
    @classmethod
    def _goes_with_issuer(cls, client: str | None, info: ValidationInfo) -> str | None:
        if "oidc_issuer" in info.data and (client is None) != (info.data["oidc_issuer"] is None):
            raise ValueError("set both EPOCHAL_OIDC_ISSUER and EPOCHAL_OIDC_CLIENT_ID, or neither")
        return client

    @field_validator("oidc_scopes")
    @classmethod
    def _has_openid(cls, scopes: str) -> str:
        return " ".join(dict.fromkeys(["openid", *scopes.replace(",", " ").split()]))

    @field_validator("oidc_domains", "oidc_groups")
    @classmethod
    def _state_roles(cls, listed: str | None) -> str | None:
        admitted(listed)
        return listed

    @field_validator("smtp_url")
    @classmethod
    def _is_smtp(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        try:
            parts = urlsplit(url.get_secret_value())
            valid = parts.scheme in ("smtp", "smtps") and parts.hostname and parts.port != 0
            valid = valid and not (parts.path.strip("/") or parts.query or parts.fragment)
        except ValueError:  # Its message may quote the password.
            valid = False
        if not valid:
            raise ValueError("must be smtp://USER:PASSWORD@HOST:PORT or smtps://..., with the password percent-encoded")
        return url

    @field_validator("smtp_from")
    @classmethod
    def _goes_with_smtp(cls, address: str | None, info: ValidationInfo) -> str | None:
        if address is None and info.data.get("smtp_url"):
            raise ValueError("set EPOCHAL_SMTP_FROM to the address that emails come from")
        return address and check_email(address)

    @property
    def database_url(self) -> str:
        return self.db or f"sqlite:///{self.data / 'epochal.db'}"
