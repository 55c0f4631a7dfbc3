"""Default Scrapy settings. docs/settings.md describes them and the crawl options."""

import os

from webatlas.core.version import VERSION

BOT_NAME = "webatlas"
SPIDER_MODULES = ["webatlas.crawler.spiders"]
USER_AGENT = f"webatlas/{VERSION} (web crawler; obeys robots.txt)"

WEBATLAS_DATA = os.environ.get("WEBATLAS_DATA", "./webatlas-data")
WEBATLAS_STORE = os.environ.get("WEBATLAS_STORE")
WEBATLAS_LOGIN = os.environ.get("WEBATLAS_LOGIN")
REDIS_URL = os.environ.get("REDIS_URL")

WEBATLAS_PIPELINES = {
    "webatlas.pipelines.links.LinkPipeline": 98,
    "webatlas.pipelines.rendering.RenderPipeline": 99,
    "webatlas.pipelines.placeholder_pages.StandInPipeline": 100,
    "webatlas.pipelines.duplicates.DuplicatePipeline": 880,
    "webatlas.pipelines.clusters.ClusterPipeline": 890,
    "webatlas.pipelines.storage.StorePipeline": 900,
}

TWISTED_REACTOR_ENABLED = False
ASYNCIO_EVENT_LOOP = "uvloop.Loop"
LOG_LEVEL = "INFO"

CONCURRENT_REQUESTS = 256
CONCURRENT_REQUESTS_PER_DOMAIN = 8
DOWNLOAD_TIMEOUT = 30
DOWNLOAD_MAXSIZE = 32 * 1024 * 1024
DOWNLOAD_VERIFY_CERTIFICATES = True
RETRY_TIMES = 3
DEFAULT_REQUEST_HEADERS = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
WARN_ON_GENERATOR_RETURN_VALUE = False

# Both would listen on a port and execute Python code for clients.
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
