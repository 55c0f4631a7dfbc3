"""Adds seeds to a crawl: from the command line, from the spider, and those pushed to Redis."""

import asyncio
import logging
from typing import Any

from webatlas.core.models.queued_request import QueuedRequest, RequestMetadata
from webatlas.core.parsing.seeds import Seed, parse_pushed_seed
from webatlas.crawler.download.logins import CredentialStore
from webatlas.crawler.fleet.worker_session import WorkerSession
from webatlas.crawler.frontier.state_store import CrawlStateStore
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.policy.scope_rule import ScopeRule, create_login_rule, create_seed_rule
from webatlas.crawler.storage_protocols import CrawlHistory

logger = logging.getLogger(__name__)


class SeedInjector:
    """Records seeds in the data directory, adds their scope rules, and queues them."""

    def __init__(
        self,
        state_store: CrawlStateStore,
        session: WorkerSession,
        link_scheduler: LinkScheduler,
        logins: CredentialStore,
        history: CrawlHistory,
    ) -> None:
        self._history = history
        self._recorded_rules: set[ScopeRule] | None = None  # already in the data directory
        self._state_store = state_store
        self._session = session
        self._link_scheduler = link_scheduler
        self._logins = logins
        self._local_seeds: list[QueuedRequest] = []
        self._columns: dict[str, dict[str, str]] = {}  # by seed, until they are recorded
        self._injected_count = 0  # of `_local_seeds`
        self._has_logged_waiting = False

    @property
    def is_pending(self) -> bool:
        return self._injected_count < len(self._local_seeds)

    def add_seed(self, seed: Seed, request: dict[str, Any] | None = None) -> None:
        self._logins.register_seeds([seed], are_local=True)
        if seed.columns:
            self._columns[seed.url] = seed.columns
        self._local_seeds.append(_create_seed_request(seed, request))

    def reset(self) -> None:
        self._injected_count = 0

    def log_waiting(self) -> None:
        if not self._has_logged_waiting:
            self._has_logged_waiting = True
            key = self._state_store.seeds_key
            logger.warning("No seeds yet; waiting for `redis-cli lpush %s URL`", key)

    async def inject_seeds(self, is_joining: bool = False) -> bool:
        """Queue the pending seeds. Return False if there were none, unless `is_joining`."""
        state_store, local_seeds = self._state_store, self._local_seeds[self._injected_count :]
        key_type, pushed = await state_store.peek_seeds()
        if not local_seeds and not pushed and not is_joining:
            return False
        seeds = []
        for entry in pushed:
            try:
                seeds.append(parse_pushed_seed(entry))
            except ValueError as error:
                logger.warning("Skipping a seed in %s: %s", state_store.seeds_key, error)
        self._logins.register_seeds(seeds, are_local=False)
        queued_requests = [*local_seeds, *map(_create_seed_request, seeds)]
        # Persist the seeds first, since every other URL can be rediscovered from them.
        self._link_scheduler.new_scope_rules += await self._record_seeds(
            [queued_request.url for queued_request in queued_requests]
        )
        for queued_request in queued_requests:
            self._link_scheduler.schedule_request(queued_request)
        self._injected_count += len(local_seeds)
        await self._session.flush_links()
        await state_store.remove_seeds(key_type, pushed)
        if is_joining and self._session.state.refresh:
            self._logins.warn_if_missing()
        return True

    async def _record_seeds(self, urls: list[str]) -> list[ScopeRule]:
        """Record the seeds that are new to the data directory. Return the rules for all `urls`."""
        if self._recorded_rules is None and urls:
            self._recorded_rules = await self._load_recorded_rules()
        # With a bucket, recording the columns again is cheaper than downloading every segment.
        compares_columns = self._columns and not self._session.state.store
        stored_columns = (
            await asyncio.to_thread(self._history.load_seed_columns) if compares_columns else {}
        )
        columns = {
            url: cells for url, cells in self._columns.items() if cells != stored_columns.get(url)
        }
        recorded, rules = self._recorded_rules or set(), list[ScopeRule]()
        new_urls_by_login: dict[str, list[str]] = {"": []}  # by the name of their login
        login = (
            self._logins.compute_login_name()
            if any(map(self._logins.has_credentials, urls))
            else ""
        )
        for url in urls:
            login_name = login if self._logins.has_credentials(url) else ""
            rules += (
                (create_seed_rule(url), create_login_rule(login_name, url))
                if login_name
                else (create_seed_rule(url),)
            )
            if rules[-1] not in recorded or url in columns:
                new_urls_by_login.setdefault(login_name, []).append(url)
        for name, seeds in new_urls_by_login.items():
            await self._session.record_run(seeds, name, columns)
        for url in urls:
            self._columns.pop(url, None)
        return rules

    async def _load_recorded_rules(self) -> set[ScopeRule]:
        if not self._session.state.store:
            return set(await asyncio.to_thread(self._history.load_scope_rules))
        if await asyncio.to_thread(self._history.is_empty):
            return set()
        # All workers share the bucket, and publish a seed's rule only after it is recorded there.
        return set(await self._state_store.get_scope_rules())


def _create_seed_request(seed: Seed, request: dict[str, Any] | None = None) -> QueuedRequest:
    request = request or ({"meta": seed.meta} if seed.meta else {})
    return QueuedRequest(
        seed.url, metadata=RequestMetadata(seed=True, guessed=seed.guessed, request=request)
    )
