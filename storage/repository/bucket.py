"""A key prefix in an S3-compatible bucket, configured by the standard AWS settings."""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from itertools import count
from typing import IO, Any, NamedTuple

from webatlas.core.errors import UsageError, WebatlasError, create_missing_extra_error
from webatlas.core.utils.backoff import Backoff

PARALLEL_REQUESTS = 16

_MAX_ATTEMPTS = 6  # at most 8 s of backoff in total
_RATE_LIMIT_TIMEOUT_SECONDS = 120
_RATE_LIMIT_STATUSES = {429, 503}
_TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "OperationAborted"}


class StoreUnavailableError(WebatlasError):
    """A transient failure of the object store."""


class StoreRateLimitError(StoreUnavailableError):
    """The object store requires a lower request rate."""


class StoreRejectionError(WebatlasError):
    """A permanent failure of a request, with the HTTP `status` of the response."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class ObjectInfo(NamedTuple):
    """An entry of a bucket listing."""

    size: int
    modified: float  # by the store's clock


class ObjectVersion(NamedTuple):
    """An entry of a version listing."""

    name: str
    version_id: str
    is_latest: bool
    is_delete_marker: bool


class Bucket:
    """Accesses objects by names relative to the prefix. A missing one raises FileNotFoundError."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._name, _, self._prefix = f"{address}/".removeprefix("s3://").partition("/")

    def put(self, name: str, data: bytes | IO[bytes]) -> None:
        def upload(client: Any) -> None:
            if not isinstance(data, bytes):
                data.seek(0)
            client.put_object(Bucket=self._name, Key=self._prefix + name, Body=data)

        self._call_with_retries(upload)

    def put_all(self, objects: dict[str, bytes]) -> None:
        """Upload `objects`, and remove each from the dict once it is stored."""

        def put_one(name: str) -> None:
            self.put(name, objects[name])
            del objects[name]

        with ThreadPoolExecutor(PARALLEL_REQUESTS) as executor:
            list(executor.map(put_one, list(objects)))

    def get(self, name: str) -> bytes:
        self.download(name, buffer := io.BytesIO())
        return buffer.getvalue()

    def get_range(self, name: str, length: int, offset: int) -> bytes:
        self.download(name, buffer := io.BytesIO(), Range=f"bytes={offset}-{offset + length - 1}")
        return buffer.getvalue()

    def download(self, name: str, file: IO[bytes], **options: str) -> None:
        """Replace the content of `file` with the object."""

        def copy_body(client: Any) -> None:
            file.seek(0)
            file.truncate()
            response = client.get_object(Bucket=self._name, Key=self._prefix + name, **options)
            with closing(response["Body"]) as body:
                shutil.copyfileobj(body, file, 1 << 20)

        self._call_with_retries(copy_body)
        file.flush()

    def delete(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as executor:
            list(executor.map(self._delete_object, names))

    def delete_versions(self, versions: Iterable[ObjectVersion]) -> None:
        def delete_version(version: ObjectVersion) -> None:
            self._delete_object(version.name, VersionId=version.version_id)

        with ThreadPoolExecutor(PARALLEL_REQUESTS) as executor:
            list(executor.map(delete_version, versions))

    def list_objects(self, key_prefix: str) -> dict[str, ObjectInfo]:
        """Return the objects below `key_prefix`, by their names relative to it."""
        full_prefix = f"{self._prefix}{key_prefix}/"
        return {
            row["Key"].removeprefix(full_prefix): ObjectInfo(
                row["Size"], row["LastModified"].timestamp()
            )
            for page in self._iter_pages("list_objects_v2", Prefix=full_prefix)
            for row in page.get("Contents", ())
        }

    def list_key_prefixes(self, key_prefix: str) -> list[str]:
        full_prefix = f"{self._prefix}{key_prefix}/"
        return sorted(
            row["Prefix"][len(full_prefix) : -1]
            for page in self._iter_pages("list_objects_v2", Prefix=full_prefix, Delimiter="/")
            for row in page.get("CommonPrefixes", ())
        )

    def list_versions(self, key_prefix: str) -> list[ObjectVersion]:
        """Return the versions and delete markers of the objects below `key_prefix`."""
        pages = self._iter_pages("list_object_versions", Prefix=f"{self._prefix}{key_prefix}/")
        return [
            ObjectVersion(
                row["Key"].removeprefix(self._prefix),
                row.get("VersionId", "null"),
                row["IsLatest"],
                is_delete_marker=kind == "DeleteMarkers",
            )
            for page in pages
            for kind in ("Versions", "DeleteMarkers")
            for row in page.get(kind, ())
        ]

    def is_versioned(self) -> bool:
        """Return whether versioning is enabled or suspended."""
        return bool(self._send_request("get_bucket_versioning").get("Status"))

    def _delete_object(self, name: str, **options: str) -> None:
        try:
            self._send_request("delete_object", Key=self._prefix + name, **options)
        except StoreRejectionError as error:
            raise StoreRejectionError(f"{error}, so {name} remains", error.status) from None

    def _iter_pages(self, operation: str, **options: str) -> Iterator[dict[str, Any]]:
        """Yield each page of a listing. Unlike botocore's paginator, this can retry one page."""
        markers: dict[str, str] = {}
        while True:
            yield (page := self._send_request(operation, **options, **markers))
            if not page.get("IsTruncated"):
                return
            markers = {
                name: value
                for name in ("ContinuationToken", "KeyMarker", "VersionIdMarker")
                if (value := page.get(f"Next{name}"))
            }
            if not markers:
                raise WebatlasError(f"{self.address} truncated a listing without a next marker")

    def _send_request(self, operation: str, **options: str) -> Any:
        return self._call_with_retries(
            lambda client: getattr(client, operation)(Bucket=self._name, **options)
        )

    def _call_with_retries[T](self, request: Callable[[Any], T]) -> T:
        """Retry here, since botocore retries neither HTTP 429 nor the read of a response body."""
        backoff, failure_numbers = Backoff(), count(1)
        while True:
            try:
                with self._use_client() as client:
                    return request(client)
            except StoreRateLimitError:
                if backoff.elapsed_seconds > _RATE_LIMIT_TIMEOUT_SECONDS:
                    raise
            except StoreUnavailableError:
                if next(failure_numbers) == _MAX_ATTEMPTS:
                    raise
            backoff.sleep()

    @contextmanager
    def _use_client(self) -> Iterator[Any]:
        try:
            from botocore import exceptions
        except ImportError as error:
            raise create_missing_extra_error("--store", "s3") from error
        from urllib3.exceptions import HTTPError

        try:
            yield _get_client(os.getpid())
        except exceptions.ClientError as error:
            # Only the code is shown, since a server's message may repeat the keys.
            code = error.response["Error"].get("Code")
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if code == "NoSuchKey":
                raise FileNotFoundError(f"an object is missing from {self.address}") from None
            if status in _RATE_LIMIT_STATUSES or code == "SlowDown":
                raise StoreRateLimitError(f"{self.address} returned {code}") from None
            if code in _TRANSIENT_CODES or status in (408, 500) or status > 501:
                raise StoreUnavailableError(f"{self.address} returned {code}") from None
            message = f"{self.address} rejected {error.operation_name}: {code}"
            raise StoreRejectionError(message, status) from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            HTTPError,  # a TLS error while a body is read
        ) as error:
            cause = re.sub(r"(?<=://)\S*@", "", str(error))
            raise StoreUnavailableError(f"cannot reach {self.address}: {cause}") from None
        except exceptions.BotoCoreError as error:
            raise WebatlasError(f"cannot use {self.address}: {error}") from None


@cache
def _get_client(_process_id: int) -> Any:
    """Return one client per process, as a forked process must not share connections."""
    from botocore.config import Config
    from botocore.session import Session

    config = Config(
        region_name=os.environ.get("AWS_REGION") or None,  # botocore reads only AWS_DEFAULT_REGION
        connect_timeout=5,
        read_timeout=30,
        max_pool_connections=PARALLEL_REQUESTS,
        retries={"mode": "standard", "total_max_attempts": 1},
        # Many services lack Amazon's newer checksums, and each record has its own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        return Session().create_client("s3", config=config)
    except ValueError:
        raise UsageError("$AWS_ENDPOINT_URL must be a URL such as https://HOST:PORT") from None
