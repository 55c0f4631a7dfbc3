"""Deletes the noncurrent versions that a versioned bucket retains of deleted segments."""

from contextlib import suppress
from http import HTTPStatus

from webatlas.core.errors import WebatlasError
from webatlas.storage.repository.bucket import Bucket, ObjectVersion, StoreRejectionError
from webatlas.storage.repository.data_directory import DataDirectory, get_segment_tld


def delete_segment_versions(data_directory: DataDirectory, tld: str) -> list[str]:
    """Permanently delete the noncurrent versions of the segments of `tld`, in any cluster.

    Return the locations, with their errors, where some may remain.
    """
    if not data_directory.remote:
        return []
    bucket = data_directory.remote.bucket
    location = f"noncurrent object versions under {bucket.address}/clusters/"
    try:
        versions = [
            version
            for version in _list_segment_versions(bucket)
            if (version.is_delete_marker or not version.is_latest)
            and len(parts := version.name.split("/")) == 3
            and get_segment_tld(parts[1], parts[2]) == tld
        ]
    except WebatlasError as error:
        return [f"any {location} ({error}; listing them requires s3:ListBucketVersions)"]
    try:
        bucket.delete_versions(version for version in versions if not version.is_delete_marker)
    except WebatlasError as error:
        return [f"{location} ({error}; this requires s3:DeleteObjectVersion and no object lock)"]
    # Delete markers go last, because deleting one makes the version before it current again.
    with suppress(WebatlasError):  # They have no content.
        bucket.delete_versions(version for version in versions if version.is_delete_marker)
    return []


def _list_segment_versions(bucket: Bucket) -> list[ObjectVersion]:
    try:
        return bucket.list_versions("clusters")
    except StoreRejectionError as error:
        if error.status == HTTPStatus.NOT_IMPLEMENTED:
            return []
        with suppress(StoreRejectionError):
            if not bucket.is_versioned():
                return []
        raise
