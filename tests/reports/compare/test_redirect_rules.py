"""Loads the redirect rules into real nginx and Apache servers, and requests every old URL."""

import shutil
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.servers import find_free_port, wait_until
from tests.support.stored import make_page
from tests.support.webs import build_atlas, generate_text, make_html, make_redirect, make_small_site
from webatlas.core.errors import UsageError
from webatlas.reports.compare.redirect_rules import (
    build_redirect_rules,
    format_apache_rules,
    format_nginx_rules,
)

pytestmark = pytest.mark.slow

OLD, STAGING = "http://a.org", "http://staging.a.org"
MOVES = {
    "/plain.html": "/new/plain",
    "/About": "/about",
    "/caf%C3%A9%20menu": "/new/caf%C3%A9",
    "/%41bout": "/new/escaped",
    "/latin%E9": "/new/latin",
    "/?p=1": "/new/one",
    "/?p=12": "/new?id=12&x=%20",
    "/docs/index.html": "/docs/",
    "/list": "/new/list",
    "/a//b": "/new/slashes",
    "/semi;return=200;'(.*)+": "/new/semi;'",
    "/$host?$uri=\\&{a}=${HOME}": "/new/$host$1?%1=\\&{a}=${HOME}",
    "/quote%22%0Areturn%20200;": "/new/quote%22%0A",
    "/evil": "//evil.example/",
}
ESCAPED_LOCATIONS = {  # The expected Location header, where it differs from the new URL.
    "/$host?$uri=\\&{a}=${HOME}": "/new/%24host%241?%1=%5C&%7Ba%7D=%24%7BHOME%7D",
    "/evil": "/.//evil.example/",
}
NGINX = """daemon off; master_process off; pid {home}/pid; events {{}}
http {{ access_log off; client_body_temp_path {home}; proxy_temp_path {home};
  fastcgi_temp_path {home}; uwsgi_temp_path {home}; scgi_temp_path {home};
  server {{ listen 127.0.0.1:{port}; root {home}/www; include {home}/rules; }} }}"""
APACHE = """ServerName localhost
Listen 127.0.0.1:{port}
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule rewrite_module /usr/lib/apache2/modules/mod_rewrite.so
PidFile {home}/pid
ErrorLog {home}/log
DocumentRoot {home}/www
Include {home}/rules
"""
SERVERS = {
    "nginx": (format_nginx_rules, NGINX, ["-e", "stderr", "-c"]),
    "apache2": (format_apache_rules, APACHE, ["-X", "-f"]),
}


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    def make_site(origin, paths):
        pages = (
            make_page(origin + path, make_html(f"Page {n}", ["/"])) for n, path in enumerate(paths)
        )
        return [
            make_page(origin + "/", make_html("Home", [origin + path for path in paths])),
            *pages,
        ]

    directory = tmp_path_factory.mktemp("rules")
    before = make_site(OLD, [*MOVES, "/stays", "/" + "long" * 1000])
    before += [make_redirect(OLD + "/older", OLD + "/plain.html")]
    after = make_site(STAGING, [*MOVES.values(), "/stays", "/short", "/list?page=2"])
    after += [make_page(STAGING + "/unrelated", make_html("Unrelated", ["/"], generate_text(0)))]
    with (
        build_atlas(directory / "old", before) as old,
        build_atlas(directory / "new", after) as new,
    ):
        comparison = old.compare(new)
        cross_host_targets = {
            rule.source: rule.target for rule in build_redirect_rules(comparison, False)
        }
        assert cross_host_targets["/stays"] == STAGING + "/stays"
        return build_redirect_rules(comparison, same_host=True)


@pytest.mark.parametrize("name", SERVERS)
def test_server_redirects_each_old_url_to_successor(rules, name, tmp_path):
    if not (program := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        pytest.skip(f"{name} is not installed")
    format_rules, configuration, options = SERVERS[name]
    port = find_free_port()
    (tmp_path / "www/docs").mkdir(parents=True)
    (tmp_path / "www/docs/index.html").write_text("Docs")
    (tmp_path / "rules").write_text("".join(format_rules(rules)))
    (tmp_path / "conf").write_text(configuration.format(home=tmp_path, port=port))

    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    def fetch_redirect_target(target):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", target)
            response = connection.getresponse()
            location = response.getheader("Location", "").removeprefix(f"http://127.0.0.1:{port}")
            return location if response.status == 301 else None

    with subprocess.Popen([program, *options, tmp_path / "conf"], start_new_session=True) as server:
        try:
            wait_until(is_listening)
            assert {
                source: fetch_redirect_target(source) for source in MOVES
            } == MOVES | ESCAPED_LOCATIONS
            assert fetch_redirect_target("/older") == "/new/plain"
            assert fetch_redirect_target("/plain.html?from=mail") == "/new/plain?from=mail"
            assert fetch_redirect_target("/caf%c3%a9%20menu") == "/new/caf%C3%A9"
            for live_target in (
                "/",
                "/stays",
                "/about",
                "/docs/",
                "/list?page=2",
                "/?p=123",
                "/plainxhtml",
            ):
                assert fetch_redirect_target(live_target) is None, live_target
        finally:
            server.kill()


def test_rules_require_single_host(tmp_path):
    with build_atlas(tmp_path, [*make_small_site(OLD), *make_small_site("http://b.org")]) as atlas:
        with pytest.raises(UsageError, match="--site"):
            build_redirect_rules(atlas.compare(atlas), False)
        assert build_redirect_rules(atlas.compare(atlas, "b.org"), False) == []
