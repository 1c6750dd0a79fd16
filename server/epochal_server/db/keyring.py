"""The keys that a process holds, and the format of a sealed text.

A sealed text is `epochal-sealed:1:KEY_ID:DATA`. DATA is, in base64, a random 96-bit nonce and the text encrypted by
AES-256-GCM, with all before DATA as associated data. The cipher's key and the id are each an HMAC-SHA256 by the key.
"""

import base64
import hmac
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from epochal_server.durable import sync_folder
from epochal_server.errors import StartupError

PREFIX = "epochal-sealed:"
_SEALED = re.compile(rf"({PREFIX}1:(\w+):)(.*)")
_NONCE_BYTES = 12
_SHORTEST_KEY = 32


def new_key() -> str:
    return f"epk_{secrets.token_urlsafe(32)}"


def id_of(key: str) -> str:
    return hmac.digest(key.encode(), b"epochal key id", "sha256")[:6].hex()


def key_id_in(sealed: str) -> str:
    return found[2] if (found := _SEALED.match(sealed)) else "unknown"


def _cipher_key(key: str) -> bytes:
    return hmac.digest(key.encode(), b"epochal sealing 1", "sha256")


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()


class Keyring:
    """The keys in a variable, or else in a file, which is read again whenever it has changed."""

    def __init__(self, given: str | None = None, file: Path | None = None) -> None:
        self.file = None if given else file
        self.place = str(self.file or "EPOCHAL_SECRET_KEY")
        if given and min(map(len, _listed(given)), default=0) < _SHORTEST_KEY:
            raise StartupError(
                f"A key in EPOCHAL_SECRET_KEY has fewer than {_SHORTEST_KEY} characters. `epochal key new` prints one."
            )
        self._keys = {id_of(key): key for key in _listed(given or "")}
        self._read: object = None

    @property
    def keys(self) -> dict[str, str]:
        """By id, in the order given. A file that cannot be read has none."""
        if self.file:
            try:
                status = self.file.stat()
                if (version := (status.st_ino, status.st_ctime_ns, status.st_size)) != self._read:
                    listed = _listed(self.file.read_text(errors="replace"))
                    self._keys = {id_of(key): key for key in listed if len(key) >= _SHORTEST_KEY}
                    self._read = version
            except OSError:
                self._keys, self._read = {}, None
        return self._keys

    def add(self, only_first: bool = False) -> None:
        """Put a new key at the top of the file, durably. With `only_first`, a file that exists stays as it is."""
        assert self.file
        file = self.file.resolve()
        try:
            kept = file.read_bytes() if file.exists() and not only_first else b""
            with tempfile.NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as draft:
                try:
                    draft.write(f"{new_key()}\n".encode() + kept)
                    draft.flush()
                    if kept and os.geteuid() == 0:  # Under sudo, the server must still be able to read it.
                        os.fchown(draft.fileno(), file.stat().st_uid, file.stat().st_gid)
                    os.fsync(draft.fileno())
                    with suppress(FileExistsError):  # Another server was first.
                        (os.link if only_first else os.replace)(draft.name, file)
                finally:
                    Path(draft.name).unlink(missing_ok=True)
            sync_folder(file.parent)
        except OSError as error:
            raise StartupError(
                f"Cannot write a key to {self.file}: {error.strerror}. Put one there yourself, on the first line:"
                " `epochal key new` prints one."
            ) from None

    def seal(self, text: str, key_id: str) -> str:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # A server with no secrets need not load it.

        head, nonce = f"{PREFIX}1:{key_id}:", os.urandom(_NONCE_BYTES)
        data = AESGCM(_cipher_key(self.keys[key_id])).encrypt(nonce, text.encode(errors="surrogatepass"), head.encode())
        return head + base64.urlsafe_b64encode(nonce + data).decode()

    def unseal(self, sealed: str) -> str | None:
        """None if its key is not here, or if it is damaged or of a newer format."""
        if not (found := _SEALED.fullmatch(sealed)) or not (key := self.keys.get(found[2])):
            return None
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            data = base64.urlsafe_b64decode(found[3])
            text = AESGCM(_cipher_key(key)).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], found[1].encode())
        except (InvalidTag, ValueError):
            return None
        return text.decode(errors="surrogatepass")
