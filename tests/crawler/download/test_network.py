"""Tests for scope, filters, DNS, proxies, credentials and the SSRF filter."""

import asyncio
import base64
import socket
import socketserver
import threading
import time
from contextlib import nullcontext

import pytest
from scrapy.settings import Settings

from tests.support.servers import make_html, make_redirect, make_tree_routes
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.dns import DnsError, DnsResolver
from webatlas.crawler.download.network import Network
from webatlas.crawler.download.ssrf_filter import BlockedAddressError, check_address
from webatlas.crawler.frontier.connection import redact_password
from webatlas.crawler.policy.options import Policy
from webatlas.crawler.policy.scope import Scope
from webatlas.crawler.policy.scope_rule import create_redirect_rule, create_seed_rule

PRIVATE_ADDRESSES = [
    "127.0.0.1",
    "0.0.0.0",
    "10.1.2.3",
    "172.16.0.1",
    "192.168.1.1",
    "100.64.0.1",
    "::1",
    "::",
]
PRIVATE_ADDRESSES += [
    "fc00::1",
    "fec0::1",
    "224.0.0.1",
    "::ffff:10.0.0.1",
    "64:ff9b::a00:1",
    "2002:a00:1::",
]
LINK_LOCAL_ADDRESSES = ["169.254.169.254", "fe80::1", "::ffff:169.254.169.254", "fd00:ec2::254"]


@pytest.mark.parametrize("address", PRIVATE_ADDRESSES + LINK_LOCAL_ADDRESSES)
def test_private_address_is_blocked_unless_seeded_or_allowed(address):
    name, default = "www.example.org", Policy()
    assert check_address(name, address, default, is_seeded=False)
    assert check_address(name, address, default, is_seeded=True, was_public=True)
    assert bool(check_address(name, address, default, is_seeded=True)) == (
        address in LINK_LOCAL_ADDRESSES
    )
    assert not check_address("printer.local", address, default, is_seeded=True)
    assert not check_address(address, address, default, is_seeded=True)
    assert not check_address(name, address, Policy(allow_networks=("0.0.0.0/0", "::/0")), False)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_public_address_is_allowed_unless_filtered(address):
    assert not check_address("a.org", address, Policy(), False)
    assert check_address(
        "a.org", address, Policy(deny_networks=("93.184.0.0/16", "2606::/16")), True
    )
    assert check_address("a.org", address, Policy(only_networks=("10.0.0.0/8",)), True)


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ("folder", "a.org/docs www.a.org/docs/x/y", "a.org/ a.org/docs2/ b.a.org/docs/"),
        ("host", "a.org/ www.a.org/x a.org:443/", "b.a.org/ a.org:8080/ xa.org/"),
        ("domain", "a.org/ b.c.a.org/ a.org:8080/", "a.org.uk/ org/ other.github.io/"),
        ("any", "a.org/ b.example/", ""),
    ],
)
def test_scope_contains_only_matching_urls(scope, inside, outside):
    rules = [
        create_seed_rule("https://a.org/docs/index.html"),
        create_seed_rule("https://own.github.io/"),
    ]
    rules.append(create_redirect_rule("https://a.org/", "https://sites.b.com/a/home.html"))
    contains_url = Scope(Policy(scope=scope), rules).contains_url
    inside += " sites.b.com/a/x"
    outside += " sites.b.com/z/" if outside else ""
    for text in (inside + " " + outside).split():
        url = "http://" + text
        assert contains_url(url, get_host(url)) == (text in inside.split()), url


def test_filters_reject_urls_by_pattern_and_domain():
    policy = Policy(include=("/docs/",), exclude=(r"\.pdf$",), allow_domains=("edu", "a.org"))
    check_filters = Scope(policy).check_filters
    assert not check_filters("http://x.edu/docs/") and not check_filters("http://b.a.org/docs/")
    assert not check_filters("http://x.edu/", is_seed_or_sitemap=True)
    assert all(
        map(check_filters, ("http://x.edu/", "http://x.edu/docs/a.pdf", "http://ba.org/docs/"))
    )
    assert Scope(Policy(deny_domains=("co.uk",))).check_filters("http://a.co.uk:81/")


@pytest.mark.parametrize(
    "url", ["redis://:s3cret@h:1/0", "rediss://u:s3/c@ret@h", "unix:///s?password=s3", "u:s3@h"]
)
def test_password_is_redacted_from_url(url):
    assert "s3" not in redact_password(url) and "ret" not in redact_password(url)


@pytest.mark.slow
def test_links_and_redirects_to_private_networks_are_blocked(cli, serve_site):
    private_site, other_port_site = (
        serve_site(make_tree_routes(1)),
        serve_site(make_tree_routes(1), address="127.0.0.1"),
    )
    named_url = f"http://localhost:{other_port_site.port}/"
    routes = {"/": make_html("Home", private_site.url, other_port_site.url, named_url, "/go")}
    site = serve_site(
        routes | {"/go": make_redirect(private_site.origin + "/by-redirect")}, address="127.0.0.1"
    )
    site.routes["/robots.txt"] = f"Sitemap: {private_site.origin}/map.xml"
    redirecting_site = serve_site(
        {
            "/": make_redirect(private_site.origin + "/by-seed"),
            "/robots.txt": make_redirect(private_site.url),
        }
    )
    cli.crawl(site.url, redirecting_site.url, "--scope", "any")
    assert not private_site.log and not other_port_site.log
    assert list(cli.get_outcomes().values()).count("blocked") == 6
    cli.crawl("--allow-network", "127.0.0.0/8")
    assert cli.get_outcomes(private_site)["/"] == cli.get_outcomes(other_port_site)["/"] == "stored"


@pytest.mark.slow
def test_seed_redirect_and_wider_scope_add_hosts(cli, serve_site):
    def respond(request):
        name = request.headers["Host"].partition(":")[0]
        if name == "old.example.org":
            return make_redirect(f"http://new.example.org:{site.port}/")
        return make_html(name + request.path, "/a", f"http://blog.example.org:{site.port}/")

    site = serve_site({"*": respond}, address="127.0.0.1")
    resolve_options = [f"--resolve={name}.example.org=127.0.0.1" for name in ("old", "new", "blog")]
    cli.crawl(f"http://old.example.org:{site.port}/", *resolve_options)
    assert [get_host(url)[:3] for url in cli.get_outcomes()] == ["new", "new", "old"]
    cli.crawl("--scope", "domain", *resolve_options)
    assert len(cli.get_outcomes()) == len(site.requested) == 5


def test_max_depth_applies_to_shortest_link_path(cli, serve_site):
    site = serve_site(make_tree_routes(40, fan_out=3))
    cli.crawl(site.url, "--max-depth", 2)
    assert len(site.requested) == 13
    assert list(cli.get_outcomes().values()).count("depth") == 27


def test_credentials_and_ignore_robots_apply_only_to_seed_origins(cli, serve_site):
    shared_routes = {
        "/robots.txt": "User-agent: *\nDisallow: /shut",
        "*": lambda r: make_html(r.path),
    }
    other_site = serve_site(shared_routes | {"/": make_html("Other", "/shut", "/open")})
    site = serve_site(
        shared_routes | {"/": make_html("Home", "/shut", "/go") + '<a rel=nofollow href="/nf">'}
    )
    site.routes["/go"] = make_redirect(other_site.url)
    options = ["--scope", "any", "--allow-network", "127.0.0.0/8", "--ignore-robots"]
    seed = site.url.replace("://", "://staff:hunter2@")
    result = cli.crawl(seed, "--header", "X-Token: t0psecret", *options)
    login = base64.b64encode(b"staff:hunter2")
    sent_credentials = {(r.headers["Authorization"], r.headers["X-Token"]) for r in site.log}
    assert sent_credentials == {("Basic " + login.decode(), "t0psecret")}
    assert {(r.headers["Authorization"], r.headers["X-Token"]) for r in other_site.log} == {
        (None, None)
    }
    assert sorted(site.requested) == ["/", "/go", "/nf", "/shut"] and other_site.requested == [
        "/",
        "/open",
    ]
    all_output = cli.read_stored_bytes() + (result.stdout + result.stderr).encode()
    assert not any(secret in all_output for secret in (b"hunter2", b"t0psecret", login))


@pytest.mark.slow
def test_proxy_is_used_and_its_password_is_not_stored_or_logged(cli, serve_site):
    def forward_request(request):
        if request.path.startswith("http://behind.localhost/"):
            return make_html(request.path, "/a", "https://behind.localhost/refused")
        return None

    proxy = serve_site({"*": forward_request})
    address = proxy.origin.replace("://", "://me:hunter2@")
    result = cli.crawl("http://behind.localhost/", "--proxy", address)
    assert list(cli.get_outcomes().values()) == ["stored", "stored", "deferred"]
    assert all(request.headers["Proxy-Authorization"] for request in proxy.log)
    assert b"hunter2" not in cli.read_stored_bytes() + (result.stdout + result.stderr).encode()


@pytest.mark.parametrize(
    ("name", "policy", "is_allowed"),
    [
        ("seeded.test.", Policy(), True),
        ("seeded.test.", Policy(deny_networks=("10.0.0.0/8",)), False),
        ("linked.test.", Policy(), False),
        ("linked.test.", Policy(allow_networks=("0.0.0.0/0",)), True),
        ("mixed.test", Policy(), False),
    ],
)
async def test_proxied_name_is_blocked_unless_all_its_addresses_are_known_and_allowed(
    name_server, name, policy, is_allowed
):
    """Only the test's own DNS server is contacted."""
    settings = {
        "WEBATLAS_DNS_SERVERS": [name_server.address],
        "WEBATLAS_RESOLVE": "mixed.test=93.184.216.34,127.0.0.1",
    }
    network = Network(
        Settings(settings), Scope(policy, [create_seed_rule("http://seeded.test.:81/")])
    )
    with nullcontext() if is_allowed else pytest.raises(BlockedAddressError):
        await network.check_proxied_name(name, 81 if name.startswith("seeded") else 82)
    await network.dns.close()


@pytest.mark.slow
def test_ipv6_host_is_crawled_when_ipv4_address_is_unreachable(cli, serve_site):
    try:
        site = serve_site(make_tree_routes(3), address="::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    named_url = f"http://both.example.org:{site.port}/"
    cli.crawl(site.url, named_url, "--resolve", "both.example.org=127.0.0.1,::1")
    assert list(cli.get_outcomes().values()) == ["stored"] * 6


@pytest.fixture
def name_server():
    """A DNS server for the A records in its `table`. TTL is 0, so only our minimum TTL applies."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, channel = self.request
            end = query.index(b"\0", 12) + 5
            name, is_a_query = query[13 : 13 + query[12]].decode().lower(), query[end - 3] == 1
            server.requested += [name] * is_a_query
            record = b""
            if is_a_query and name in server.table:
                record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(server.table[name])
            flags = b"\x81\x80" if name in server.table else b"\x81\x83"
            counts = b"\0\1\0" + bytes([bool(record)]) + bytes(4)
            channel.sendto(query[:2] + flags + counts + query[12:end] + record, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        server.table, server.requested = {}, []
        server.address = "{}:{}".format(*server.server_address)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def advance_dns_clock(dns, seconds):
    dns._cache.expire(time.monotonic() + seconds)


def test_dns_results_and_failures_are_cached_until_expiry(name_server):
    name_server.table["known"] = "127.0.0.5"

    async def run_scenario():
        dns = DnsResolver({}, [name_server.address])
        for _ in range(2):
            results = await asyncio.gather(
                *(dns.resolve_addresses("known.test.") for _ in range(3))
            )
            assert results == [["127.0.0.5"]] * 3
            with pytest.raises(DnsError):
                await dns.resolve_addresses("later.test.")
        assert name_server.requested == ["known", "later"]
        name_server.table |= {"known": "127.0.0.6", "later": "127.0.0.7"}
        assert await dns.resolve_addresses("known.test.") == ["127.0.0.5"]
        advance_dns_clock(dns, 70)
        assert await dns.resolve_addresses("known.test.") == ["127.0.0.6"]
        assert await dns.resolve_addresses("later.test.") == ["127.0.0.7"]
        await dns.close()

    asyncio.run(run_scenario())


def test_public_name_is_blocked_after_rebinding_to_private_address(name_server):
    """This only resolves names, with the test's DNS server. It connects to none of them."""
    name_server.table |= {"rebound": "93.184.216.34", "staging": "127.0.0.1"}

    async def run_scenario():
        scope = Scope(
            Policy(), (create_seed_rule(f"http://{name}.test./") for name in name_server.table)
        )
        network = Network(Settings({"WEBATLAS_DNS_SERVERS": [name_server.address]}), scope)
        assert await network.resolve_allowed_addresses("rebound.test.", 443) == ["93.184.216.34"]
        name_server.table["rebound"] = "127.0.0.1"
        advance_dns_clock(network.dns, 200)
        assert await network.resolve_allowed_addresses("staging.test.", 443) == ["127.0.0.1"]
        for name, port in (("rebound.test.", 80), ("staging.test.", 6379)):
            with pytest.raises(BlockedAddressError):
                await network.resolve_allowed_addresses(name, port)
        await network.dns.close()

    asyncio.run(run_scenario())
