"""Parsing of seeds from arguments, files and Redis entries."""

import pytest

from webatlas.core.errors import UsageError
from webatlas.core.parsing.seeds import Seed, parse_pushed_seed, read_seeds

URL_A, URL_B = "https://a.example.edu/", "https://b.example.org/Maps"


@pytest.fixture
def read_seed_file(tmp_path):
    def write_and_read(content, name="seeds.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        seeds, warnings = read_seeds([str(tmp_path / name)])
        return [seed.url for seed in seeds], warnings

    return write_and_read


@pytest.mark.parametrize(
    ("argument", "seed"),
    [
        ("HTTP://Example.ORG/A#top", Seed("http://example.org/A")),
        ("Example.org/a", Seed("https://example.org/a", guessed=True)),
        ("gov.uk", Seed("https://gov.uk/", guessed=True)),
        ("wiki.internal", Seed("https://wiki.internal/", guessed=True)),
        ("staging:8080", Seed("https://staging:8080/", guessed=True)),
        ("192.0.2.1", Seed("https://192.0.2.1/", guessed=True)),
        ("http://me:p%40ss@example.org", Seed("http://example.org/", login="me:p@ss")),
    ],
)
def test_argument_is_parsed_as_url_or_bare_host(argument, seed):
    assert read_seeds([argument, argument]) == ([seed], [])


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("seeds.txt", "no such seed file: 'seeds.txt'"),
        ("lists/sites.csv", "no such seed file"),
        ("/example.org", "no such seed file"),
        ("3.5", "no such seed file"),
        ("/", "is a directory"),
        ("ftp://example.org/", "not an http or https URL"),
        ("http://", "no valid host"),
        ("http://a,b/", "no valid host"),
        ("http://me:hunter#2@example.org:x/", "no valid host"),
        ("http://me:hunter2", "no valid host"),
        ("me:hunter2@example.org", "not an http or https URL"),
    ],
)
def test_invalid_argument_error_has_cause_but_no_password(argument, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        read_seeds([argument])
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize("name", ["seeds.txt", "seeds.csv"])
@pytest.mark.parametrize(
    "content",
    [
        f"{URL_A}\n{URL_B}",
        f"# sites\r\r  {URL_A}  # the first\r\u200b{URL_B}\xa0\r{URL_A}\r\x1a",
        "Our sites, by région\n\nURL\nA.EXAMPLE.EDU\n'b.example.org/Maps'\n",
        f'name,url,mail\n"North, Upper",{URL_A},desk@example.edu\n,,\n"South\nSide",{URL_B},\n',
        f"sep=;\nSites;;\nrank;site;size\n1.5;{URL_A};1,5\n2.5;{URL_B};2,5\n",
        f"Logo\tWebsite\nhttps://example.com/1.png\t{URL_A}\nhttps://example.com/2.png\t{URL_B}\n",
        f'"North,{URL_A}\nSouth,{URL_B}\n',
        f"{URL_A},North Campus\n{URL_B},South Campus\n",
        f"url,note\n{URL_A}\n{URL_B},the second campus\n",
        "a.example.edu, b.example.org/Maps",
    ],
)
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_seed_files_are_parsed_in_common_formats(read_seed_file, content, name, codec):
    assert read_seed_file(content.encode(codec), name) == ([URL_A, URL_B], [])


def test_commas_are_preserved_in_single_column_urls(read_seed_file):
    urls = [URL_A + "map/1,2", URL_A + "item;colour=red,blue"]
    assert read_seed_file("\n".join(urls)) == (urls, [])
    assert read_seed_file("\n".join(["url", *urls]), "seeds.csv") == (urls, [])


def test_invalid_lines_are_skipped_and_reported_by_number(read_seed_file):
    lines = ["htp://me:hunter2@example.org", URL_A, "", "\x1b[2Jnonsense", URL_A + " North", URL_B]
    urls, warnings = read_seed_file("\r\n".join(lines))
    assert urls == [URL_A, URL_B]
    assert [warning.split(", ")[1].split(":")[0] for warning in warnings] == [
        "line 1",
        "line 4",
        "line 5",
    ]
    assert all(warning.isprintable() and "hunter2" not in warning for warning in warnings)


def test_row_without_url_is_reported(read_seed_file):
    urls, [warning] = read_seed_file(f"name,url\nNorth,{URL_A}\nSouth,\n", "seeds.csv")
    assert urls == [URL_A]
    assert warning.endswith("seeds.csv, line 3: the column of URLs is empty")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no seed in"),
        ("url\n# none yet\n", "no seed in"),
        ("ftp://example.org\n", "line 1: .* not an http"),
        (b"PK\x03\x04workbook", "not an .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0workbook", "save it as CSV"),
    ],
)
def test_file_without_seeds_is_rejected(read_seed_file, content, cause):
    with pytest.raises(UsageError, match=cause):
        read_seed_file(content)


def test_pushed_seed_is_parsed_as_url_or_json():
    assert parse_pushed_seed(URL_A.encode() + b"\n") == Seed(URL_A)
    assert parse_pushed_seed(b'{"url": "%s", "meta": {"job": 7}}' % URL_A.encode()) == Seed(
        URL_A, meta={"job": 7}
    )


@pytest.mark.parametrize(
    "raw",
    [b"", b"\xff", b"{", b"[]", b'{"url": 3}', b'{"url": "a.org", "method": "POST"}', b"file:///a"],
)
def test_invalid_pushed_seed_is_rejected(raw):
    with pytest.raises(ValueError, match=r"URL|GET"):
        parse_pushed_seed(raw)
