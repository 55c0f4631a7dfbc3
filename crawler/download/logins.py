"""A worker's passwords and secret headers, and the origins that each may be sent to."""

import logging
import re
from collections.abc import Iterable

from scrapy.settings import BaseSettings
from w3lib.http import basic_auth_header

from webatlas.core.errors import UsageError
from webatlas.core.parsing.seeds import Seed
from webatlas.core.parsing.urls import compute_url_id, get_host, get_origin
from webatlas.crawler.policy.options import read_list_setting
from webatlas.crawler.policy.scope import Scope, get_seed_origins

logger = logging.getLogger(__name__)


class CredentialStore:
    """Sends secrets only to the seeds that they were given with, in this or an earlier run."""

    def __init__(self, settings: BaseSettings, scope: Scope) -> None:
        self._scope = scope
        self._crawl_name = settings["WEBATLAS_NAME"]
        self._secrets = dict(map(_parse_header, read_list_setting(settings, "WEBATLAS_HEADERS")))
        if login := settings.get("WEBATLAS_LOGIN"):
            self._secrets |= _build_authorization(login)
        self._seed_origins: set[str] = set()
        self._url_logins: dict[str, dict[str, str]] = {}  # logins in the URLs of seeds, by origin
        self._earlier_origins_cache: tuple[int, set[str]] = (-1, set())  # (rule count, origins)
        self._has_warned = False

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def register_seeds(self, seeds: Iterable[Seed], are_local: bool) -> None:
        """Record the logins in seed URLs. If `are_local`, the seeds get this worker's secrets."""
        for seed in seeds:
            for origin in get_seed_origins(seed.url):
                if are_local:
                    self._seed_origins.add(origin)
                if seed.login:
                    self._url_logins[origin] = _build_authorization(seed.login)

    def has_credentials(self, url: str) -> bool:
        origin = get_origin(url)
        return origin in self._url_logins or (bool(self._secrets) and origin in self._seed_origins)

    def compute_login_name(self) -> str:
        """Identify this worker's secrets by crawl name and origins, without using their values."""
        origins = sorted({*self._url_logins, *(self._seed_origins if self._secrets else ())})
        return f"{self._crawl_name}/{compute_url_id(' '.join(origins)).hex()}"

    def get_secret_headers(self, url: str) -> dict[str, str]:
        if not self._secrets and not self._url_logins:
            return {}
        origin = get_origin(url)
        is_trusted = self._secrets and origin in (self._seed_origins or self._get_earlier_origins())
        return (self._secrets if is_trusted else {}) | self._url_logins.get(origin, {})

    def warn_if_missing(self) -> None:
        """Log a warning if an earlier run sent credentials that this run does not have."""
        hosts = {
            get_host(f"{o}/")
            for o in self._get_crawl_logins()
            if not self.get_secret_headers(f"{o}/")
        }
        if hosts:
            suffix = f" and {len(hosts) - 1:,} more" if len(hosts) > 1 else ""
            logger.warning(
                "%s%s was crawled with a login or a header, which this run lacks. "
                "Stored pages that are now inaccessible are retained.",
                min(hosts),
                suffix,
            )

    def _get_crawl_logins(self) -> dict[str, str]:
        logins = self._scope.logins.items()
        return {
            origin: name for origin, name in logins if name.partition("/")[0] == self._crawl_name
        }

    def _get_earlier_origins(self) -> set[str]:
        """Return the origins that earlier runs sent secrets to, if they all used one login."""
        if self._earlier_origins_cache[0] != len(self._scope.rules):
            logins = self._get_crawl_logins()
            is_unambiguous = len(set(logins.values())) == 1
            self._earlier_origins_cache = (
                len(self._scope.rules),
                set(logins) if is_unambiguous else set(),
            )
            if not is_unambiguous and not self._has_warned:
                self._has_warned = True
                logger.warning("The login or header is not sent: name the seeds that it is for")
        return self._earlier_origins_cache[1]


def _parse_header(line: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w!#$%&'*+.^`|~-]+):([^\0-\x08\n-\x1f]*)", line, re.ASCII)):
        raise UsageError("--header takes one line of the form 'Name: value'")
    return match[1], match[2].strip()


def _build_authorization(login: str) -> dict[str, str]:
    user, _, password = login.partition(":")
    return {"Authorization": basic_auth_header(user, password, "utf-8").decode()}
