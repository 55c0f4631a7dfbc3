"""Uploads a worker's segments to the bucket, retrying while the store is unavailable."""

import asyncio
import logging
import time
from collections.abc import Callable

from webatlas.storage.repository.bucket import Bucket, StoreUnavailableError
from webatlas.storage.repository.leases import WRITER_ROLE, BucketLease

logger = logging.getLogger(__name__)

_RETRY_TIMEOUT_SECONDS = 600


class Uploader:
    """Uploads segments under a writer lease, which the first upload acquires."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._lease: BucketLease | None = None

    async def upload_segments(self, segments: dict[str, bytes]) -> None:
        """Upload `segments` by name. Retrying is safe: uploads are atomic and names are unique."""
        if self._lease is None:
            self._lease = await retry_while_unavailable(
                lambda: BucketLease(self._bucket, WRITER_ROLE)
            )
        remaining = dict(segments)  # A retry uploads only those that failed.
        await retry_while_unavailable(lambda: self._bucket.put_all(remaining))

    def close(self) -> None:
        if self._lease:
            self._lease.close()


async def retry_while_unavailable[T](request: Callable[[], T]) -> T:
    """Call `request` in a thread. Retry `StoreUnavailableError` every second for 600 s."""
    deadline, has_logged = time.monotonic() + _RETRY_TIMEOUT_SECONDS, False
    while True:
        try:
            return await asyncio.to_thread(request)
        except StoreUnavailableError as error:
            if time.monotonic() > deadline:
                raise
            if not has_logged:
                has_logged = True
                logger.warning("Waiting for the store: %s", error)
        await asyncio.sleep(1)
