"""Leases in a bucket: periodically renewed objects that serve as file locks do locally."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from uuid import uuid4

from webatlas.core.errors import WebatlasError
from webatlas.storage.repository.bucket import Bucket

WRITER_ROLE, COMPACTOR_ROLE = "writer", "compactor"

_RENEWAL_SECONDS = 15
_EXPIRY_SECONDS = 120


class BucketLease:
    """A lease for one `role`, which a background thread renews until `close`."""

    def __init__(self, bucket: Bucket, role: str) -> None:
        self._bucket = bucket
        self._name = f"{role}-{uuid4().hex}"
        self._closed = threading.Event()
        self._renew()
        threading.Thread(target=self._renew_until_closed, daemon=True).start()

    def has_other_owners(self, role: str) -> bool:
        """Return whether another process has an unexpired lease for `role`."""
        self._renew()  # The new modification time gives the store's current time.
        leases = self._bucket.list_objects("leases")
        now = leases.pop(self._name).modified
        expired = {name for name in leases if leases[name].modified < now - _EXPIRY_SECONDS}
        self._bucket.delete(f"leases/{name}" for name in expired)
        return any(name.startswith(role) for name in leases.keys() - expired)

    def close(self) -> None:
        self._closed.set()
        with suppress(WebatlasError):  # On failure, the lease expires anyway.
            self._bucket.delete([f"leases/{self._name}"])

    def _renew(self) -> None:
        self._bucket.put(f"leases/{self._name}", self._name.encode())

    def _renew_until_closed(self) -> None:
        while not self._closed.wait(_RENEWAL_SECONDS):
            with suppress(WebatlasError):
                self._renew()


@contextmanager
def acquire_exclusive_lease(bucket: Bucket, role: str) -> Iterator[BucketLease]:
    """Wait until no other process has `role`. Of two contenders, at least one detects the other."""
    while True:
        with closing(BucketLease(bucket, role)) as lease:
            if not lease.has_other_owners(role):
                yield lease
                return
        time.sleep(random.uniform(1, 5))
