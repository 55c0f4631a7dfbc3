"""Tests for `ValueSerializer` and `RequestSerializer`."""

import json
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from functools import partial
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scrapy import Field, FormRequest, Item, Request, Spider
from scrapy.settings import Settings

from webatlas.crawler.download.cipher import SecretCipher, WrongSecretError
from webatlas.crawler.engine.request_serializer import RequestSerializer
from webatlas.crawler.engine.value_serializer import SerializationError, ValueSerializer

Point = namedtuple("Point", "x y")
Size = IntEnum("Size", "SMALL LARGE", module=__name__)


class Product(Item):
    name = Field()


@dataclass(frozen=True, slots=True)
class Offer:
    price: object
    tags: list = field(default_factory=list)


class Shop(Spider):
    name = "shop"

    def __hidden(self, response):
        pass


SPIDER = Shop()
LEAF_VALUES = [
    *(None, True, -1, 2**70, 0.1, float("inf"), "", "größe", "\udc80", b"\xff", "$", Size.LARGE),
    *(Decimal("1.10"), date(2020, 2, 29), datetime(2020, 1, 1, tzinfo=UTC), timedelta(1, 2, 3)),
    *(datetime(2020, 7, 1, tzinfo=ZoneInfo("Europe/Oslo")), UUID(int=7), Path("a/b"), range(3)),
    *(frozenset({1}), SPIDER.parse, Product, np.int64(7), np.float32(1.5), np.True_),
]


def create_cipher(secret="one"):
    return SecretCipher(Settings({"WEBATLAS_SECRET": secret}))


def generate_value(rng, depth=0):
    if depth == 3 or rng.random() < 0.3:
        return rng.choice(LEAF_VALUES)
    a, b, key = (
        generate_value(rng, depth + 1),
        generate_value(rng, depth + 1),
        rng.choice(LEAF_VALUES),
    )
    shapes = [[a, b], (a, b), {key: a, "$": b}, {"k": a}, Point(a, b), Product(name=a), {key}]
    shapes += [Offer(a, [b]), defaultdict(list, {key: a}), deque([a], 5), Counter({key: 2})]
    return rng.choice(shapes)


def test_round_trip_preserves_values_and_types():
    serializer, rng = ValueSerializer(SPIDER, create_cipher()), random.Random(1)
    for _ in range(500):
        value, serialize = (
            generate_value(rng),
            rng.choice([serializer.serialize, serializer.serialize_encrypted]),
        )
        text = json.dumps(serialize(value), allow_nan=False, ensure_ascii=False).encode()
        assert repr(serializer.deserialize(json.loads(text))) == repr(value)


class CentsItem(Item):
    price = Field()

    def __setitem__(self, key, value):
        super().__setitem__(key, value * 100)


class CentsDict(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 100)


@pytest.mark.parametrize("item_class", [CentsItem, CentsDict])
def test_deserializing_does_not_call_setitem_again(item_class):
    serializer = ValueSerializer(SPIDER, create_cipher())
    restored = serializer.deserialize(serializer.serialize(item_class(price=9)))
    assert (type(restored), dict(restored)) == (item_class, {"price": 900})


def test_only_modules_of_the_spider_package_are_imported(monkeypatch):
    serializer = ValueSerializer(SPIDER, create_cipher())
    for module in ("tests.support.shop_spiders", "colorsys"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    assert serializer.resolve_name("tests.support.shop_spiders:Offer").__name__ == "Offer"
    with pytest.raises(SerializationError, match="has not been imported"):
        serializer.resolve_name("colorsys:rgb_to_hls")


def test_error_message_identifies_unserializable_value():
    class Local(Item):
        pass

    cyclic_list = []
    cyclic_list.append(cyclic_list)
    serializer = RequestSerializer(SPIDER, create_cipher())
    for options, expected_message in [
        ({"callback": lambda response: None}, "not a method of the spider"),
        ({"meta": {"a": [object()]}}, "in meta, a value of the type object"),
        ({"cb_kwargs": {"a": Local()}}, "not defined at module level"),
        ({"meta": {"a": cyclic_list}}, "contains itself"),
    ]:
        with pytest.raises(SerializationError, match=expected_message):
            serializer.serialize_request(Request("http://a.test/", **options), "http://a.test/")


class ApiRequest(Request):
    def __init__(self, number, **options):
        super().__init__(f"http://a.test/{number}", **options)
        self.number = number


def test_round_trip_preserves_request_subclass_and_partial_callback():
    serializer, url = RequestSerializer(SPIDER, create_cipher()), "http://a.test/7"
    request = ApiRequest(7, callback=partial(SPIDER.parse, (1,), shelf=3))
    restored = serializer.deserialize_request(
        json.loads(json.dumps(serializer.serialize_request(request, url))), url, {}, {}
    )
    assert (type(restored), restored.url, restored.number) == (ApiRequest, url, 7)
    assert repr(restored.callback) == repr(request.callback)


def test_same_key_is_required_only_for_requests_with_secrets():
    sender, other_serializer, url = (
        RequestSerializer(SPIDER, create_cipher()),
        RequestSerializer(SPIDER, create_cipher("two")),
        "http://a.test/",
    )
    public_request = Request(
        url + "#top", SPIDER._Shop__hidden, headers={"Referer": url}, priority=-3
    )
    secret = [
        FormRequest(url, formdata={"password": "sesame"}, flags=["login"]),
        Request(url, cookies={"id": "sesame"}),
        Request(url, headers={"X-Key": "sesame"}),
        Request(url, meta={"proxy": "http://ada:sesame@proxy.test"}),
        Request("http://ada:sesame@a.test/"),
    ]
    for request, reader in [
        (public_request, other_serializer),
        *((request, sender) for request in secret),
    ]:
        text = json.dumps(sender.serialize_request(request, url))
        assert "sesame" not in text
        restored = reader.deserialize_request(json.loads(text), url, {}, {})
        assert restored.to_dict(spider=SPIDER) == request.to_dict(spider=SPIDER) | {
            "id": restored.id
        }
    for request in secret:
        with pytest.raises(WrongSecretError):
            other_serializer.deserialize_request(
                sender.serialize_request(request, url), url, {}, {}
            )
