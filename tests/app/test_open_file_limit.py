"""The commands work on 200 top-level domains under a hard limit of 256 open files."""

import subprocess
import sys

import pytest

from tests.support.servers import make_html, make_tree_routes
from tests.support.stored import make_page, store_run

pytestmark = pytest.mark.slow

PROGRAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from webatlas.app.cli.main import main
for command in sys.argv[2:]:
    assert main([*command.split(), "--data", sys.argv[1]]) == 0, command
"""
COMMANDS = (
    "build --workers 1",
    "export pages -o pages.jsonl",
    "export documents --markdown -o documents.jsonl",
    "export changes -o changes.jsonl",
    "export seeds -o seeds.jsonl",
    "export warc -o pages.warc.gz",
    "search home",
    "backlinks http://town.t1/",
    "verify",
    "remove town.t7",
)


def test_commands_stay_within_open_file_limit(tmp_path):
    urls = [f"http://town.t{index}/" for index in range(200)]
    pages = [make_page(url, make_html(f"home {url}", urls[1]), seed=True) for url in urls]
    store_run(tmp_path / "data", pages, urls[:1], finished=True)
    command = [sys.executable, "-c", PROGRAM, tmp_path / "data", *COMMANDS]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=False, timeout=240
    )
    assert result.returncode == 0, result.stderr
    for table in ("pages", "documents", "changes"):
        assert len((tmp_path / f"{table}.jsonl").read_text().splitlines()) == 200


def test_crawl_stays_within_open_file_limit(cli, serve_site):
    site = serve_site(make_tree_routes(2))
    names = [f"town.t{index}" for index in range(200)]
    command = ["crawl --no-build --workers 1 --delay 0 -s RETRY_TIMES=0"]
    command += (f"--resolve {name}={site.server_address[0]}" for name in names)
    command += (f"http://{name}:{site.port}/" for name in names)
    arguments = [sys.executable, "-c", PROGRAM, cli.data_path, " ".join(command)]
    subprocess.run(arguments, env=cli.env, capture_output=True, check=True, timeout=240)
    assert list(cli.get_outcomes().values()) == ["stored"] * 400
