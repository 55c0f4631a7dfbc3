"""A URL in a host's Redis queue, and its compact encoding."""

from binascii import a2b_base64, b2a_base64
from typing import Any

import msgspec

from webatlas.core.models.visit import Check, Scripts
from webatlas.core.parsing.urls import compute_url_id

MAX_URL_LENGTH = 4096


class RequestMetadata(msgspec.Struct, omit_defaults=True, frozen=True):
    """Optional fields that most queued requests do not have. The field names are stored."""

    seed: bool = False
    guessed: bool = False  # the seed had no scheme, so fall back to http if https fails
    sitemap: int = 0  # see `Visit.sitemap`
    attempts: int = 0
    not_before: float = 0.0
    chain: list[str] = []  # the redirect chain that led to this URL
    handover: str = ""  # encrypted cookies for this host, set by the redirecting host
    digest: str = ""  # digest of the body that is already stored
    etag: str = ""
    last_modified: str = ""
    robots_tag: str = ""
    scripts: Scripts = Scripts.UNKNOWN  # result of the previous run
    suspect: bool = False  # the referring page indicates a possible trap
    postponed: bool = False  # already moved to the back of the queue as `suspect`
    check: Check = Check.NONE
    recorded: str = ""  # `Visit.compute_outcome_hash` of the last record, if it is suspended
    request: dict[str, Any] = {}  # the serialized Scrapy request: callback, meta and so on
    priority: int = 0
    order: str = ""  # unique sort key among an add-on spider's requests of equal `priority`


NO_METADATA = RequestMetadata()
_encode_json = msgspec.json.Encoder().encode
_decode_metadata = msgspec.json.Decoder(RequestMetadata).decode


class QueuedRequest(msgspec.Struct):
    """A URL in the frontier, with its depth, referrer and metadata."""

    url: str
    depth: int = 0
    referrer: bytes = b""  # ID of the referring URL
    metadata: RequestMetadata = NO_METADATA
    entry: str = ""  # the encoded form in Redis; set once the request is leased
    crash_count: int = 0  # number of workers that crashed while it was leased to them

    @property
    def is_new_page(self) -> bool:
        """Whether it would add a page, and so counts against the page limits."""
        return not (self.metadata.digest or self.metadata.sitemap or self.metadata.check)

    def encode(self) -> str:
        """Return the queue entry, prefixed with the priority if `metadata.order` is set."""
        metadata = self.metadata
        entry = encode_entry(self.url, encode_entry_prefix(self.depth, self.referrer), metadata)
        return f"@{metadata.priority}:{metadata.order}@{entry}" if metadata.order else entry

    def compute_fingerprint(self, variant: str = "") -> str:
        """Return the request's member of the seen set. `variant` is added to the hashed text."""
        metadata = self.metadata
        if metadata.sitemap and not metadata.seed:
            # Deduplicate sitemaps separately, so that a link to one does not suppress its parsing.
            variant += " sitemap"
        if metadata.check:  # A check must not suppress a later crawl of the same URL.
            variant += f" check {metadata.check}"
        for name in ("callback", "method", "body") if metadata.request else ():
            if value := metadata.request.get(name):
                variant += f" {value if isinstance(value, str) else value[0]}"  # a body's digest
        return compute_request_fingerprint(self.url, variant)

    def replace_metadata(self, **changes: Any) -> QueuedRequest:
        """Return a copy with `changes` applied to `metadata`."""
        metadata = msgspec.structs.replace(self.metadata, **changes)
        return QueuedRequest(self.url, self.depth, self.referrer, metadata)

    @classmethod
    def decode(cls, host: str, entry: str, crash_count: int = 0) -> QueuedRequest:
        """Parse an `entry` from the queue of `host`."""
        depth, referrer, target, *metadata_json = entry.split(" ", 3)
        url = f"https://{host}{target[1:]}" if target[0] == "s" else f"http://{host}{target}"
        return cls(
            url,
            int(depth if entry[0] != "@" else depth.rpartition("@")[2]),
            a2b_base64(referrer + "="),
            _decode_metadata(metadata_json[0]) if metadata_json else NO_METADATA,
            entry,
            crash_count,
        )


def encode_entry_prefix(depth: int, referrer: bytes) -> str:
    """Return the prefix of a queue entry, which all links of one page share."""
    return f"{depth} {b2a_base64(referrer, newline=False).decode().rstrip('=')} "


def encode_entry(url: str, prefix: str, metadata: RequestMetadata = NO_METADATA) -> str:
    """Return the queue entry for `url`. The host is in the queue's key, and `s` marks https."""
    target = url[url.index("/", 8) : MAX_URL_LENGTH + 1]
    entry = f"{prefix}s{target}" if url[4] == "s" else prefix + target
    return entry if metadata is NO_METADATA else f"{entry} {_encode_json(metadata).decode()}"


def compute_request_fingerprint(url: str, variant: str = "") -> str:
    """Return the URL's member of the seen set. Each `variant` lets it be queued once more."""
    return str(int.from_bytes(compute_url_id(url + variant), signed=True))
