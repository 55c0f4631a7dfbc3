"""Fixtures for the add-on tests."""

import pytest

from tests.support.addon_runner import ADDON, SETTINGS


@pytest.fixture
def start_spider(cli):
    """Return a function that starts a spider, with the add-on unless `stock` is set."""
    (cli.directory / "shop_settings.py").write_text(SETTINGS)
    cli.env |= {"SCRAPY_SETTINGS_MODULE": "shop_settings"}
    cli.env["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
    cli.env["TLDEXTRACT_CACHE"] = str(cli.directory / "suffixes")

    def start_spider(name, site, *arguments, stock=False, **settings):
        arguments += tuple(w for key, value in settings.items() for w in ("-s", f"{key}={value}"))
        arguments += () if stock else ADDON
        return cli.spawn_module("scrapy", "crawl", name, "-a", f"home={site.url}", *arguments)

    return start_spider
