"""Runs the spiders of shop_spiders.py with the add-on."""

import json

ADDON = ("-s", 'ADDONS={"webatlas.Addon": 0}')
SETTINGS = """
SPIDER_MODULES = ["tests.support.shop_spiders"]
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
LOG_LEVEL = "INFO"
WEBATLAS_DATA = "data"
WEBATLAS_LEASE = 2
FEED_STORAGES = {"upload": "tests.support.shop_spiders.UploadStorage"}
"""


def read_items(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def get_site_urls(site):
    return {site.origin + path for path in site.routes}
