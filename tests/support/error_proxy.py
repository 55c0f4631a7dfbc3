"""A reverse proxy on loopback that injects the errors that a real server cannot be made to show."""

from contextlib import closing
from http.client import HTTPConnection

from tests.support.servers import SiteServer

_HOP_HEADERS = {"connection", "content-length", "transfer-encoding", "expect"}


class ErrorProxy(SiteServer):
    """Forwards requests to `upstream`, unless `inject_error(method, path)` returns a response.

    The next `truncation_count` forwarded responses end halfway through their bodies.
    """

    def __init__(self, upstream):
        super().__init__({"*": self._forward_request})
        handler = self.RequestHandlerClass
        methods = {"do_PUT": handler.do_GET, "do_DELETE": handler.do_GET}
        self.RequestHandlerClass = type("ProxyHandler", (handler,), methods)
        self.upstream = upstream
        self.inject_error = lambda method, path: None
        self.truncation_count = 0

    def close(self):
        self.stop()

    def _forward_request(self, handler):
        if error_response := self.inject_error(handler.command, handler.path):
            return error_response
        with closing(HTTPConnection(self.upstream.removeprefix("http://"))) as connection:
            headers = _filter_headers(handler.headers)
            connection.request(handler.command, handler.path, handler.request_body, headers)
            response = connection.getresponse()
            body = response.read()
        headers = _filter_headers(response.headers)
        if not self.truncation_count:
            return response.status, headers, body
        self.truncation_count -= 1
        handler.close_connection = True
        return response.status, headers | {"Content-Length": len(body)}, body[: len(body) // 2]


def _filter_headers(headers):
    return {name.title(): v for name, v in headers.items() if name.lower() not in _HOP_HEADERS}
