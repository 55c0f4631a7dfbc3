"""Encrypts the cookies and credentials that are stored in Redis, which persists them to disk."""

import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from functools import cached_property
from hashlib import scrypt
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit
from uuid import uuid4

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from scrapy.settings import BaseSettings

from webatlas.crawler.frontier.connection import get_redis_url

_NONCE_BYTES = 12


class WrongSecretError(ValueError):
    """A ciphertext was encrypted with a different secret."""

    def __init__(self) -> None:
        super().__init__(
            "cannot decrypt another worker's credentials: give all workers the same WEBATLAS_SECRET"
        )


class SecretCipher:
    """AES-GCM, keyed by `WEBATLAS_SECRET`, else the Redis password, else a local secret file."""

    def __init__(self, settings: BaseSettings) -> None:
        self._settings = settings

    def encrypt(self, plaintext: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return urlsafe_b64encode(nonce + self._aes.encrypt(nonce, plaintext, None)).decode()

    def decrypt(self, ciphertext: str) -> bytes:
        data = urlsafe_b64decode(ciphertext)
        try:
            return self._aes.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except InvalidTag:
            raise WrongSecretError from None

    @cached_property
    def _aes(self) -> AESGCM:
        settings = self._settings
        secret = (
            settings.get("WEBATLAS_SECRET")
            or os.environ.get("WEBATLAS_SECRET")
            or urlsplit(get_redis_url(settings) or "").password
            or settings.getdict("REDIS_PARAMS").get("password")
            or _load_local_secret(settings["WEBATLAS_DATA"])
        )
        return AESGCM(scrypt(str(secret).encode(), salt=b"webatlas", n=4096, r=8, p=1, dklen=32))


def _load_local_secret(data_directory: str) -> str:
    """Return the secret in the user's home or, if that is not writable, in `data_directory`."""
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    try:
        return _load_secret_file(Path(state_home, "webatlas", "secret"))
    except OSError:
        return _load_secret_file(Path(data_directory, "redis", "secret").expanduser())


def _load_secret_file(path: Path) -> str:
    """Return the content of `path`, which gets a random secret if it is missing."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile("w", dir=path.parent) as file:  # Its mode is 0600.
            file.write(uuid4().hex)
            file.flush()
            with suppress(FileExistsError):  # Another worker created it first.
                path.hardlink_to(file.name)
    return path.read_text()
