"""Tests for parity with browsers and curl: sessions, HTTP framing, downloads, TLS and proxies."""

import datetime
import ssl
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from scrapy.settings import Settings

from tests.support.servers import make_html, make_redirect
from webatlas.core.errors import UsageError, WebatlasError
from webatlas.crawler.download.cipher import SecretCipher
from webatlas.crawler.download.cookies import CookieJar, CookieJarRegistry, build_cookie_header
from webatlas.crawler.download.proxies import ProxySelector

PAGE = make_html("Wire").encode()
LENGTH = b"Content-Length: %d" % len(PAGE)
PDF = (
    b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
    b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Annots[<</Subtype/Link"
    b"/Rect[0 0 9 9]/A<</S/URI/URI(/appendix)>>>>]>>endobj\ntrailer<</Root 1 0 R>>"
)


def make_raw_route(*head, before=b"", after=b""):
    lines = b"\r\n".join([b"HTTP/1.1 200 OK", b"Content-Type: text/html", *head])
    return lambda request: request.wfile.write(before + lines + b"\r\n\r\n" + PAGE + after) and None


@pytest.mark.slow
def test_crawl_handles_sessions_malformed_framing_and_downloads(cli, serve_site):
    framings = {
        "/surplus": make_raw_route(LENGTH, after=b"<!-- cached -->"),
        "/twice": make_raw_route(LENGTH + b", %d" % len(PAGE), LENGTH),
        "/interim": make_raw_route(b"No colon", LENGTH, before=b"HTTP/1.1 100 Continue\r\n\r\n"),
    }
    download_headers = {"Content-Type": "application/force-download"}
    routes = framings | {
        "/members": lambda request: make_html(request.headers["Cookie"]),
        "/get.php?id=1": (200, download_headers, PDF),
        "/broken.pdf": (200, download_headers, b"%PDF-1.4 /URI and no more"),
        "/get.php?id=2": (
            200,
            download_headers | {"Content-Disposition": "inline; filename=a.zip"},
            PDF,
        ),
    }
    site = serve_site(routes | {"/appendix": make_html("Appendix")})
    site.routes["/"] = (200, {"Set-Cookie": "visit=s3cr3t"}, make_html("Home", *routes))
    session = "/(S(lit3py55t21z5v55vlm25s55))"
    pages = {"/": make_html("Start", "news.aspx"), "/news.aspx": make_html("News")}
    asp_site = serve_site({session + path: page for path, page in pages.items()})
    asp_site.routes |= {path: make_redirect(session + path) for path in pages}

    cli.crawl(site.url, asp_site.url, "--header", "Cookie: own=1")
    entries = cli.get_entries(site)
    assert all(cli.read_body(site.origin + path) == PAGE for path in framings)
    members_request = next(request for request in site.log if request.target == "/members")
    assert members_request.headers.get_all("Cookie") == ["own=1; visit=s3cr3t"]
    assert entries["/get.php?id=1"].visit.content_type == "application/pdf"
    assert entries["/appendix"].has_page and entries["/broken.pdf"].has_page
    assert entries["/get.php?id=2"].outcome == "type"
    assert cli.get_outcomes(asp_site) == dict.fromkeys(pages, "stored")


@pytest.mark.parametrize(
    ("set_cookies", "url", "expected"),
    [
        (["a=1", "b=2; Path=/shop/cart", "c=3; Path=/sho"], "/shop/cart/x", "b=2; a=1"),
        (["a=1", "a=2", "b=1", "b=; Max-Age=0"], "/shop/", "a=2"),
        (["a=1; Expires=Thu, 01 Jan 1970 00:00:01 GMT", "b=2; Expires=soon"], "/shop/", "b=2"),
        (["a=1; Secure", "b=2; Domain=other.org", "c=3; Domain=org", "d=\0"], "/shop/", ""),
        (["lang=de", "theme=de"], "/shop/", "theme=de"),
    ],
)
def test_cookie_jar_applies_path_domain_and_expiry_rules(set_cookies, url, expected):
    jar = CookieJar()
    jar.update_from_response("http://a.example.org/shop/list?hl=de", set_cookies)
    assert (
        build_cookie_header("", jar.get_cookie_pairs(f"http://a.example.org{url}"), "") == expected
    )


def test_redirect_passes_only_domain_cookies_and_encrypts_them():
    registry, other_registry = (
        CookieJarRegistry(SecretCipher(Settings({"WEBATLAS_SECRET": secret}))) for secret in "ab"
    )
    url, jar = "https://id.example.org/", CookieJar()
    jar.update_from_response(url, ["own=1", "shared=s3cr3t; Domain=.example.org"])
    with registry.register_jar("id.example.org", jar):
        ciphertext = registry.encrypt_redirect_cookies(url, "https://www.example.org/")
        assert not registry.encrypt_redirect_cookies(url, "https://example.com/")
    assert registry.decrypt_jar(ciphertext).get_cookie_pairs("https://www.example.org/") == [
        ("shared", "s3cr3t")
    ]
    assert "s3cr3t" not in ciphertext
    with pytest.raises(WebatlasError, match="WEBATLAS_SECRET"):
        other_registry.decrypt_jar(ciphertext)


def test_proxy_environment_variables_are_parsed_like_curl(monkeypatch):
    exempt = "inner.example, 10.0.0.0/8"
    environment = {
        "all_proxy": "all.example",
        "https_proxy": "tls.example:3128",
        "no_proxy": exempt,
    }
    monkeypatch.setattr("os.environ", environment)
    proxies = ProxySelector(None, ())
    assert proxies.get_proxy("http://winner.example/") == "http://all.example:1080"
    assert proxies.get_proxy("https://a.example/") == "http://tls.example:3128"
    assert (
        proxies.get_proxy("http://a.inner.example/")
        is proxies.get_proxy("http://10.1.2.3/")
        is None
    )
    environment["all_proxy"] = "socks5://me:hunter2@all.example"
    with pytest.raises(
        UsageError, match=r"^all_proxy must name an http\S+ or http\S+ proxy; [\w ]+$"
    ):
        ProxySelector(None, ())


def create_certificate(name, issuer=None, issuer_url=None):
    """Return a certificate and its key: a server certificate if `issuer_url` is set, else a CA."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(1)
    signer = issuer[0].subject if issuer else subject
    builder = x509.CertificateBuilder(signer, subject, key.public_key(), 1, now - day, now + day)
    extensions = [x509.BasicConstraints(ca=not issuer_url, path_length=None)]
    if issuer_url:
        method = x509.oid.AuthorityInformationAccessOID.CA_ISSUERS
        access = x509.AccessDescription(method, x509.UniformResourceIdentifier(issuer_url))
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        extensions += x509.AuthorityInformationAccess([access]), names
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer[1] if issuer else key, hashes.SHA256()), key


@pytest.mark.slow
def test_missing_intermediate_is_fetched_and_must_chain_to_trusted_root(cli, serve_site):
    pem, root = serialization.Encoding.PEM, create_certificate("root")
    issuers = {"/good": create_certificate("middle", root), "/forged": create_certificate("root")}
    issuer_site, private_site = serve_site({}), serve_site({})

    def serve_tls_site(server, path):
        issuer = issuers[path]
        server.routes[path] = issuer[0].public_bytes(serialization.Encoding.DER)
        leaf, key = create_certificate("site", issuer, server.origin + path)
        key_format = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        file = cli.directory / "site.pem"
        file.write_bytes(leaf.public_bytes(pem) + key.private_bytes(pem, *key_format))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers("AES128-SHA")
        context.load_cert_chain(file)
        return serve_site({"/": make_html("Town")}, address="127.0.0.1", tls=context)

    valid_site, forged_site, private_issuer_site = (
        serve_tls_site(issuer_site, "/good"),
        serve_tls_site(issuer_site, "/forged"),
        serve_tls_site(private_site, "/good"),
    )
    (cli.directory / "ca.pem").write_bytes(root[0].public_bytes(pem))
    cli.crawl(
        valid_site.url,
        forged_site.url,
        private_issuer_site.url,
        issuer_site.url,
        "--ca-file",
        "ca.pem",
    )
    cli.assert_stored(valid_site)
    assert not forged_site.log and not private_issuer_site.log and not private_site.log
