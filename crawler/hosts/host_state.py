"""Per-host state, which passes through Redis to the host's next owner."""

import msgspec

from webatlas.core.models.legacy_reasons import parse_legacy_detail
from webatlas.core.models.outcomes import Outcome, Rejection
from webatlas.core.models.reasons import Reason
from webatlas.core.parsing.robots import Robots
from webatlas.crawler.policy.not_found import NotFoundPage
from webatlas.crawler.policy.trap_detector import TrapDetector


class OriginState(msgspec.Struct, omit_defaults=True):
    """The robots.txt rules and availability of one scheme of a host."""

    robots: Robots | None = None
    expires: float = 0.0  # of `robots` or `refusal`, in Unix time
    # Rejects all URLs of an unavailable origin. Release 0.2 requires exactly these two elements.
    refusal: tuple[Outcome, str] | None = None
    failures: int = 0  # consecutive failures to fetch robots.txt
    has_answered: bool = False
    reason: Reason | None = None  # of `refusal`; release 0.2 did not store it
    cause_status: int | None = None  # of `refusal`

    def get_rejection(self) -> Rejection | None:
        if self.refusal is None:
            return None
        if self.reason is None:
            return parse_legacy_detail(*self.refusal)
        return Rejection(*self.refusal, self.reason, self.cause_status)

    def set_rejection(self, rejection: Rejection | None) -> None:
        if rejection is None:
            self.refusal = self.reason = self.cause_status = None
        else:
            self.refusal = rejection.outcome, rejection.detail
            self.reason, self.cause_status = rejection.reason, rejection.cause_status


class HostState(msgspec.Struct, omit_defaults=True):
    """A host's robots.txt rules, trap statistics, cookies and backoff. Field names are stored."""

    attempt: int = 0  # `CrawlState.attempt`; when it changes, `decode` resets most fields
    origins: dict[str, OriginState] = {}
    traps: TrapDetector = msgspec.field(default_factory=TrapDetector)
    cookies: str = ""  # the encrypted `CookieJar`
    was_public: bool = False
    is_probed: bool = False
    not_found: NotFoundPage | None = None
    routes_not_found: dict[str, NotFoundPage | None] = {}  # rendered pages, by path prefix
    templates: dict[str, tuple[int, int]] = {}  # (renderings that added content, all renderings)
    slowdown: float = 0.0
    failures: int = 0  # consecutive page failures
    timeouts: int = 0  # how many of those failures were timeouts
    trouble: str = ""  # the `detail` of the last failure

    @classmethod
    def decode(cls, text: str, attempt: int) -> HostState:
        state = msgspec.json.decode(text, type=cls) if text else cls(attempt)
        if state.attempt != attempt:
            return cls(
                attempt, traps=state.traps, cookies=state.cookies, was_public=state.was_public
            )
        return state

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()
