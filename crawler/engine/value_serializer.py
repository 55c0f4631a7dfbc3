"""Serializes Python values to JSON, preserving types. Unlike unpickling, decoding runs no code.

A value with no JSON type becomes `{"$": [type_name, ...]}`. A class is stored by name, and is
resolved only in the spider's package and in modules that the process has already imported.
"""

import dataclasses
import json
import re
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import reduce
from importlib import import_module
from math import isfinite
from pathlib import PosixPath, PurePosixPath
from types import FunctionType, MethodType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from scrapy import Item, Spider
from scrapy.link import Link

from webatlas.crawler.download.cipher import SecretCipher

_TAG = "$"
_RELEASED_MODULE = re.compile(r"webatlas\.|crawler\.(items|policy\.outcomes)$")
type _Codec = tuple[Callable[[Any], Any], Callable[[Any], Any]]


class SerializationError(ValueError):
    """A value cannot be serialized or deserialized."""


def _encode_datetime(value: datetime) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None)]


def _decode_datetime(parts: list[Any]) -> datetime:
    value = datetime.fromisoformat(parts[0])
    return value.astimezone(ZoneInfo(parts[1])) if parts[1] else value


def _encode_mapping(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [list(pair) for pair in mapping.items()]


# For each type, a function that converts it to a simpler value, and the inverse function.
_CODECS: dict[type, _Codec] = {
    int: (hex, lambda text: int(text, 16)),
    str: (lambda s: s.encode(errors="surrogatepass"), lambda b: b.decode(errors="surrogatepass")),
    bytes: (lambda data: b64encode(data).decode(), b64decode),
    bytearray: (bytes, bytearray),
    dict: (_encode_mapping, dict),
    OrderedDict: (_encode_mapping, OrderedDict),
    Counter: (dict, Counter),
    defaultdict: (lambda d: [d.default_factory, dict(d)], lambda parts: defaultdict(*parts)),
    deque: (lambda d: [list(d), d.maxlen], lambda parts: deque(*parts)),
    range: (lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    datetime: (_encode_datetime, _decode_datetime),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    Link: (lambda x: [x.url, x.text, x.fragment, x.nofollow], lambda parts: Link(*parts)),
    **{value_type: (list, value_type) for value_type in (tuple, set, frozenset)},
    **{value_type: (str, value_type) for value_type in (float, complex, Decimal, Fraction, UUID)},
    **{value_type: (str, value_type) for value_type in (PosixPath, PurePosixPath)},
}
_DECODERS_BY_NAME = {value_type.__name__: decode for value_type, (_, decode) in _CODECS.items()}
_ALLOWED_BUILTINS = (list, dict, set, int, float, str)  # the built-ins that may be stored by name


class ValueSerializer:
    """Converts values, including items and methods of `spider`, to and from JSON data."""

    def __init__(self, spider: Spider, cipher: SecretCipher) -> None:
        self._spider = spider
        self._cipher = cipher

    def serialize(self, value: Any) -> Any:
        """Return plain JSON data, or raise `SerializationError`."""
        value_type = type(value)
        if value_type is str:
            if value.isascii() or not any("\ud800" <= c <= "\udfff" for c in value):
                return value
        elif value is None or value_type is bool:
            return value
        elif value_type is list:
            return [self.serialize(part) for part in value]
        elif value_type is dict:
            if _TAG not in value and all(type(key) is str and key.isascii() for key in value):
                return {key: self.serialize(part) for key, part in value.items()}
        elif (value_type is int and abs(value) < 1 << 63) or (
            value_type is float and isfinite(value)
        ):
            return value
        elif isinstance(value, str) and value_type.__module__.startswith("lxml"):
            return self.serialize(str(value))  # An lxml string also references its tree.
        if codec := _CODECS.get(value_type):
            return {_TAG: [value_type.__name__, self.serialize(codec[0](value))]}
        return {_TAG: self._serialize_object(value)}

    def serialize_encrypted(self, value: Any) -> Any:
        """Serialize and encrypt `value`, so that only workers with the same secret can read it."""
        return {_TAG: ["sealed", self._cipher.encrypt(json.dumps(self.serialize(value)).encode())]}

    def deserialize(self, data: Any) -> Any:
        if type(data) is list:
            return [self.deserialize(part) for part in data]
        if type(data) is not dict:
            return data
        match data.get(_TAG):
            case ["sealed", text]:
                return self.deserialize(json.loads(self._cipher.decrypt(text)))
            case ["method", name]:
                return getattr(self._spider, name)
            case ["named", name]:
                return self.resolve_name(name)
            case ["numpy", dtype, encoded]:
                import numpy as np  # Most spiders never import it.

                return np.frombuffer(b64decode(encoded), dtype)[0]
            case ["object", name, state]:
                return _restore_instance(self.resolve_name(name), self.deserialize(state))
            case [str(type_name), encoded] if type_name in _DECODERS_BY_NAME:
                return _DECODERS_BY_NAME[type_name](self.deserialize(encoded))
        return {key: self.deserialize(part) for key, part in data.items()}

    def resolve_name(self, name: str) -> Any:
        """Like `resolve_global_name`, but imports a module of the spider's own package."""
        module, package = name.partition(":")[0], type(self._spider).__module__.partition(".")[0]
        if module not in sys.modules and module.startswith(f"{package}.") and "__" not in module:
            with suppress(ImportError):
                import_module(module)  # The code that queued the request imported it lazily.
        return resolve_global_name(name)

    def get_method_name(self, function: Any) -> str:
        """Return the name of the spider attribute that is `function`."""
        spider, name = self._spider, getattr(function, "__name__", "")
        if getattr(spider, name, None) == function:
            return name
        for name in dir(type(spider)):  # The method may be decorated, or its name mangled.
            is_same = getattr(type(spider), name, None) is getattr(function, "__func__", function)
            if is_same and getattr(spider, name) == function:
                return name
        raise SerializationError(f"{function!r} is not a method of the spider")

    def _serialize_object(self, value: Any) -> list[Any]:
        from itemadapter import ItemAdapter  # It imports pydantic, which is slow.

        state: Any
        if isinstance(value, MethodType):
            return ["method", self.get_method_name(value)]
        if isinstance(value, type | FunctionType):
            return ["named", get_global_name(value)]
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.number | numpy.bool):
            return ["numpy", value.dtype.str, b64encode(value.tobytes()).decode()]
        if isinstance(value, Enum):
            state = value.value
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            state = list(value)
        elif dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            state = vars(value)
        elif isinstance(value, dict):
            if isinstance(value, defaultdict):
                raise SerializationError(f"{type(value).__name__} has a default_factory")
            pairs = _get_dict_base(type(value)).items(value)
            state = [dict(pairs), getattr(value, "__dict__", {})]
        elif isinstance(value, Item):
            if len(vars(value)) > 1:
                raise SerializationError(f"a {type(value).__name__} has attributes beside fields")
            state = {name: Item.__getitem__(value, name) for name in Item.keys(value)}
        elif isinstance(value, str):
            state = str.__str__(value)
        elif ItemAdapter.is_item(value):
            state = dict(ItemAdapter(value))
        else:
            raise SerializationError(
                f"a value of the type {type(value).__name__} is not plain data or an item"
            )
        return ["object", get_global_name(type(value)), self.serialize(state)]


def get_global_name(value: Any) -> str:
    """Return `module:qualname`. Raise `SerializationError` if that does not resolve to `value`."""
    name = f"{value.__module__}:{value.__qualname__}"
    try:
        if resolve_global_name(name) is value:
            return name
    except SerializationError:
        pass
    raise SerializationError(f"{value.__qualname__} is not defined at module level")


def resolve_global_name(name: str) -> Any:
    module, _, path = name.partition(":")
    if module not in sys.modules and _RELEASED_MODULE.match(module):
        module = "webatlas"  # A public class moved after an earlier release queued the request.
    try:
        value: Any = reduce(getattr, path.split("."), sys.modules[module])
    except KeyError, AttributeError:
        raise SerializationError(f"{path} of {module} has not been imported") from None
    if module == "builtins" and value not in _ALLOWED_BUILTINS:
        raise SerializationError(f"{path} is not plain data")
    return value


def _get_dict_base(value_type: type) -> Any:
    """Return the built-in base class, whose methods bypass those that `value_type` overrides."""
    return OrderedDict if issubclass(value_type, OrderedDict) else dict


def _restore_instance(value_type: Any, state: Any) -> Any:
    """Create an instance from `state`. Its `__init__` and `__setitem__` have already run."""
    from itemadapter import ItemAdapter  # It imports pydantic, which is slow.

    if issubclass(value_type, Enum):
        return value_type(state)
    if issubclass(value_type, tuple | str):
        return (tuple if issubclass(value_type, tuple) else str).__new__(value_type, state)
    if issubclass(value_type, dict):
        mapping = value_type.__new__(value_type)
        getattr(mapping, "__dict__", {}).update(state[1])
        for key, value in state[0].items():
            _get_dict_base(value_type).__setitem__(mapping, key, value)
        return mapping
    if not ItemAdapter.is_item_class(value_type):
        raise SerializationError(f"{value_type.__name__} is not an item")
    if hasattr(value_type, "model_construct"):  # a pydantic model
        return value_type.model_construct(**state)
    instance = value_type.__new__(value_type)
    if isinstance(instance, Item):
        Item.__init__(instance)
        for name, value in state.items():
            Item.__setitem__(instance, name, value)
    else:
        for name, value in state.items():
            object.__setattr__(instance, name, value)
    return instance
