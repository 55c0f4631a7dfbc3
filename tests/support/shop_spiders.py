"""Plain Scrapy spiders for the add-on tests. Each takes its start URL as `-a home=URL`."""

# ruff: noqa: RUF012

import os
from pathlib import Path

from scrapy import Field, FormRequest, Item, Request, Spider, signals
from scrapy.extensions.feedexport import BlockingFeedStorage
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class Offer(Item):
    """An item that is passed through `cb_kwargs`, to test request serialization."""

    url = Field()
    seen = Field()


class FeatureSpider(CrawlSpider):
    """Uses many of Scrapy's features in one crawl."""

    name = "tour"
    rules = (Rule(LinkExtractor(deny="/logout"), "parse_page", follow=True),)
    custom_settings = {
        "ROBOTSTXT_OBEY": True,
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "files",
    }

    async def start(self):
        yield FormRequest(
            self.home + "login", formdata={"password": "sesame"}, callback=self.parse_login
        )
        yield Request("data:,hello", self.parse_page)

    def parse_login(self, response):
        yield Request(self.home)
        yield {"file_urls": [self.home + "file"]}
        values = {"offer": Offer(seen=[(1, 2)]), "stock": {42: b"\xff"}}
        yield response.follow("/moved", self.parse_offer, cb_kwargs=values)
        for path in ("/missing", "/busy", "/private", "/p1?b=1&a=2", "/p1?a=2&b=1"):
            yield response.follow(path, self.parse_page, errback=self.on_error)
        for _ in range(2):
            yield response.follow("/again", self.parse_page, dont_filter=True)

    def parse_page(self, response):
        yield {"url": response.url, "sent": response.request.headers.get("Cookie", b"").decode()}

    async def parse_offer(self, response, offer, stock):
        direct = await Request(self.home + "direct")
        offer["url"] = response.meta["redirect_urls"]
        offer["seen"] = repr([type(offer).__name__, offer["seen"], stock, direct.status])
        yield offer

    def on_error(self, failure):
        yield {"url": failure.request.url, "error": failure.type.__name__}


class PrioritySpider(Spider):
    """Schedules requests with different priorities and downloads them one at a time."""

    name = "ranked"
    custom_settings = {"CONCURRENT_REQUESTS": 1}

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.on_opened, signals.spider_opened)
        return spider

    def on_opened(self):
        self.crawler.engine.crawl(Request(self.home))

    def parse(self, response):
        if response.url == self.home:
            yield response.follow("/slow", priority=99)
            for number, priority in enumerate((0, 5, -30, 0, 10, -1)):
                yield response.follow(f"/{number}", priority=priority)


class FollowAllSpider(Spider):
    """Follows every link. The file `fault` can inject an error with `raise URL`."""

    name = "walk"

    async def start(self):
        yield Request(self.home, dont_filter=True)

    def parse(self, response):
        injected_error = Path("fault").read_text() if os.path.exists("fault") else ""
        if injected_error == f"raise {response.url}":
            raise KeyError("a mistake")
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
        if getattr(self, "media", ""):
            yield {"file_urls": [f"{self.media}{response.url.replace('/', '-')}"]}


class LambdaSpider(FollowAllSpider):
    """Follows every link. A URL that ends in an even digit gets an unserializable callback."""

    name = "lambdas"

    def parse(self, response):
        for output in super().parse(response):
            if isinstance(output, Request) and output.url[-1] in "02468":
                output = output.replace(callback=lambda response: self.parse(response))
            yield output


class WorkListSpider(FollowAllSpider):
    """Fetches the home page's links in sequence, from an attribute or from `state`."""

    name = "work_list"
    storage = "attribute"

    def parse(self, response):
        namespace = self.state if self.storage == "state" else vars(self)
        if response.url == self.home:
            namespace["paths"] = response.css("a::attr(href)").getall()
        yield {"url": response.url}
        if namespace.get("paths"):
            yield response.follow(namespace["paths"].pop())


class DeployedSpider(CrawlSpider):
    """Its rules have the callbacks that the environment variable `RULE_CALLBACKS` lists."""

    name = "deployed"

    def __init__(self, home):
        self.start_urls = [home]
        self.rules = [
            Rule(LinkExtractor(allow="/p" if name == "parse_page" else "/review"), name)
            for name in os.environ["RULE_CALLBACKS"].split()
        ]
        super().__init__()

    def parse_page(self, response):
        yield {"url": response.url}

    def parse_review(self, response):
        yield {"review": response.url}


class OversizeSpider(Spider):
    name = "oversize"

    async def start(self):
        yield Request(self.home, errback=self.on_error, meta={"download_maxsize": 5})

    def on_error(self, failure):
        yield {"error": failure.type.__name__}


class CollectingPipeline:
    """Writes its items to a file of its process, only when the spider closes."""

    def __init__(self):
        self.urls = []

    def process_item(self, item):
        self.urls.append(item["url"])
        return item

    def close_spider(self):
        Path(f"collected-{os.getpid()}.txt").write_text("\n".join(self.urls))


class UploadStorage(BlockingFeedStorage):
    """Replaces a file in the working directory when the feed closes, as an upload would."""

    def __init__(self, uri, *, feed_options=None):
        self.path = Path(uri.rpartition("/")[2])

    def _store_in_thread(self, file):
        with file:
            if os.path.exists("outage"):
                raise ConnectionError("the storage is unavailable")
            file.seek(0)
            self.path.write_bytes(file.read())
