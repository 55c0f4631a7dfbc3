"""Records how a worker exited, and logs expected errors without a traceback."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.models.crawl_status import CrawlStatus

logger = logging.getLogger(__name__)


@dataclass
class ShutdownState:
    """The cause of a worker's exit, and the crawl status at that time."""

    is_interrupted: bool = True  # until the spider closes for another reason than a signal
    error: Exception | None = None  # already logged
    status: CrawlStatus | None = None  # None if the worker never joined

    def record_error(self, error: Exception) -> None:
        self.error = error
        is_bug = not isinstance(error, WebatlasError | OSError)
        logger.error("%s", error, exc_info=error if is_bug else None)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Log a `WebatlasError` and exit, with status 2 for a `UsageError` and otherwise 1."""
    try:
        yield
    except WebatlasError as error:
        logger.error("%s", error)
        with suppress(RuntimeError):  # There may be no event loop yet.
            asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
