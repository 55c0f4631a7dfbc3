"""Serializes Scrapy requests for the frontier."""

import re
from functools import partial
from hashlib import sha256
from typing import Any

from scrapy import Request, Spider

from webatlas.crawler.download.cipher import SecretCipher
from webatlas.crawler.engine.value_serializer import (
    SerializationError,
    ValueSerializer,
    get_global_name,
)

_PUBLIC_HEADERS = re.compile(
    "accept(-.*)?|referer|user-agent|content-(type|length)|origin|host|cache-control|pragma"
    "|connection|dnt|sec-(fetch|ch)-.*|upgrade-insecure-requests|x-requested-with",
    re.I,
)
_SECRET_KEYS = re.compile(r"pass(w|$)|secret|token|auth(?!or(?!iz))|proxy|cookies?$|api_?key", re.I)
_LOGIN_IN_URL = re.compile(r"://[^/?#]*@")
_REQUEST_DEFAULTS = {"encoding": "utf-8", "priority": 0, "dont_filter": False, "parent_id": None}


class RequestSerializer:
    """Converts a `Request` to and from JSON data, encrypting fields that may contain secrets."""

    def __init__(self, spider: Spider, cipher: SecretCipher) -> None:
        self._spider = spider
        self._values = ValueSerializer(spider, cipher)

    def serialize_fields(self, request: Request, meta: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that differ from a plain GET. May raise `SerializationError`."""
        values_serializer = self._values
        serialized: dict[str, Any] = {
            "callback": self._serialize_callback(request.callback),
            "errback": self._serialize_callback(request.errback),
            "method": request.method != "GET" and request.method,
            # The ciphertext is randomized, so the digest is what identifies equal bodies.
            "body": request.body
            and [
                sha256(request.body).hexdigest()[:8],
                values_serializer.serialize_encrypted(request.body),
            ],
            "headers": [
                [name, self._serialize_header(name, values)]
                for name, values in ((k.decode("latin-1"), v) for k, v in request.headers.items())
            ],
            "meta": self._serialize_mapping("meta", meta),
            "cb_kwargs": self._serialize_mapping("cb_kwargs", request.cb_kwargs),
        }
        return {name: value for name, value in serialized.items() if value}

    def serialize_request(self, request: Request, url: str) -> dict[str, Any]:
        """Return all attributes of `request`, including its class. `url` is the queued URL."""
        serialized = self.serialize_fields(request, request.meta)
        overrides = {
            name: v
            for name, default in _REQUEST_DEFAULTS.items()
            if (v := getattr(request, name)) != default
        }
        overrides |= {name: v for name in ("flags", "cookies") if (v := getattr(request, name))}
        if request.url != url:
            overrides["url"] = request.url
        if type(request) is not Request:
            serialized["class"] = get_global_name(type(request))
            serialized["own"] = self._serialize_mapping(
                "the request", _get_subclass_attributes(request)
            )
        serialized["more"] = self._serialize_mapping("the request", overrides)
        return serialized

    def deserialize_request(
        self, serialized: dict[str, Any], url: str, meta: dict[str, Any], headers: dict[str, str]
    ) -> Request:
        """Return the request, with `meta` and `headers` added."""
        deserialize, request_class = (
            self._values.deserialize,
            self._values.resolve_name(serialized.get("class", "scrapy:Request")),
        )
        if not issubclass(request_class, Request):
            raise SerializationError(f"{request_class} is not a subclass of Request")
        body = serialized.get("body", "")
        request_headers: dict[Any, Any] = {}
        for name, values in serialized.get("headers", ()):
            texts = deserialize(values)
            request_headers.setdefault(name.encode("latin-1"), []).extend(
                [texts.encode()] if isinstance(texts, str) else (v.encode("latin-1") for v in texts)
            )
        arguments = {
            "url": url,
            "callback": self._deserialize_callback(serialized.get("callback")),
            "errback": self._deserialize_callback(serialized.get("errback")),
            "method": serialized.get("method", "GET"),
            "body": body.encode("latin-1") if isinstance(body, str) else deserialize(body[1]),
            "headers": {**request_headers, **headers},
            "meta": deserialize(serialized.get("meta", {})) | meta,
            "cb_kwargs": deserialize(serialized.get("cb_kwargs")),
        }
        # Bypass a subclass's `__init__`, which has already run and may not be idempotent.
        request: Request = request_class.__new__(request_class)
        Request.__init__(request, **arguments | deserialize(serialized.get("more", {})))
        for name, value in deserialize(serialized.get("own", {})).items():
            setattr(request, name, value)
        return request

    def _serialize_callback(self, function: Any) -> Any:
        if isinstance(function, partial):
            arguments = self._serialize_mapping(
                "a callback's arguments", {"": function.args, **function.keywords}
            )
            return [self._values.get_method_name(function.func), arguments]
        return function and self._values.get_method_name(function)

    def _deserialize_callback(self, serialized: Any) -> Any:
        if isinstance(serialized, list):
            arguments = self._values.deserialize(serialized[1])
            return partial(getattr(self._spider, serialized[0]), *arguments.pop(""), **arguments)
        return serialized and getattr(self._spider, serialized)

    def _serialize_header(self, name: str, values: list[bytes]) -> Any:
        texts = [value.decode("latin-1") for value in values]
        return texts if _PUBLIC_HEADERS.fullmatch(name) else self._values.serialize_encrypted(texts)

    def _serialize_mapping(self, location: str, fields: dict[Any, Any]) -> Any:
        try:
            is_secret = any(_is_secret(key, value) for key, value in fields.items())
            return (
                self._values.serialize_encrypted(fields)
                if is_secret
                else self._values.serialize(fields)
            )
        except (SerializationError, RecursionError) as error:
            cause = error if isinstance(error, SerializationError) else "a value contains itself"
            raise SerializationError(f"in {location}, {cause}") from None


def _get_subclass_attributes(request: Request) -> dict[str, Any]:
    """Return the attributes that a `Request` subclass has added."""
    bases = (base for base in type(request).__mro__ if base not in Request.__mro__)
    slots = [name for base in bases for name in vars(base).get("__slots__", ())]
    attributes = {name: getattr(request, name) for name in slots if hasattr(request, name)}
    return attributes | getattr(request, "__dict__", {})


def _is_secret(key: object, value: object) -> bool:
    if _SECRET_KEYS.search(str(key)) and (not isinstance(value, str | int | None) or value):
        return True
    return key in ("url", "redirect_urls") and bool(_LOGIN_IN_URL.search(str(value)))
