"""Runs webatlas and Scrapy commands as subprocesses."""

import json
import os
import subprocess
import sys
from pathlib import Path

from webatlas.storage.repository.catalogue import Catalogue
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.segments import SegmentReader

ROOT = Path(__file__).parents[2]
_EXCLUDED_VARIABLES = (
    "redis_url",
    "webatlas_data",
    "webatlas_store",
    "webatlas_index",
    "webatlas_login",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "pythondontwritebytecode",  # Otherwise every subprocess would recompile the package.
)


class CliRunner:
    """Runs commands as subprocesses on one data directory."""

    def __init__(self, directory):
        self.directory = directory
        self.data_path = directory / "data"
        self.processes = []
        self.env = {
            name: v for name, v in os.environ.items() if name.lower() not in _EXCLUDED_VARIABLES
        }
        self.env["WEBATLAS_BROWSER"] = "none"
        self.env["XDG_STATE_HOME"] = str(directory / "state")
        self.env["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, directory)))

    def spawn_module(self, *command, cwd=None, **options):
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=self.env,
            cwd=cwd or self.directory,
            **options,
        )
        self.processes.append(process)
        return process

    def wait_for_exit(self, process, expected_status=0):
        stdout, stderr = process.communicate(timeout=100)
        assert process.returncode == expected_status, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, command, *arguments, expected_status=0):
        return self.wait_for_exit(
            self.spawn_module("webatlas", command, "--data", self.data_path, *arguments),
            expected_status,
        )

    def start_crawl(self, *arguments, delay=0, **options):
        base_arguments = ["--data", self.data_path, "--no-build", "--workers", 1]
        base_arguments += [] if delay is None else ["--delay", delay]
        return self.spawn_module("webatlas", "crawl", *base_arguments, *arguments, **options)

    def crawl(self, *arguments, expected_status=0, delay=0):
        return self.wait_for_exit(self.start_crawl(*arguments, delay=delay), expected_status)

    def start_scrapy(self, *arguments):
        return self.spawn_module(
            "scrapy", *arguments, "-s", f"WEBATLAS_DATA={self.data_path}", cwd=ROOT
        )

    def get_status(self, *arguments):
        return json.loads(self.run("status", "--json", *arguments).stdout)

    def export_table(self, table, site=None):
        """Return the rows of `table` by URL, or only those of `site` by request target."""
        prefix = site.origin if site else ""
        rows = map(json.loads, self.run("export", table).stdout.splitlines())
        return {
            row["url"].removeprefix(prefix): row for row in rows if row["url"].startswith(prefix)
        }

    def get_changes(self, site):
        return {target: row["change"] for target, row in self.export_table("changes", site).items()}

    def get_entries(self, site=None, data_path=None):
        """Return the catalogue entries by URL, or only those of `site` by request target."""
        prefix = site.origin if site else ""
        with Catalogue(DataDirectory.open(data_path or self.data_path)) as catalogue:
            matching = (entry for entry in catalogue.iter_entries() if entry.url.startswith(prefix))
            return {entry.url.removeprefix(prefix): entry for entry in matching}

    def get_outcomes(self, site=None):
        return {url: entry.outcome for url, entry in self.get_entries(site).items()}

    def read_body(self, url):
        with Catalogue(DataDirectory.open(self.data_path)) as catalogue:
            return catalogue.read_body(catalogue.get_entry(url).visit)

    def assert_stored(self, *sites):
        for site in sites:
            stored = {
                url for url, outcome in self.get_outcomes(site).items() if outcome == "stored"
            }
            assert stored == set(site.routes) - {"/robots.txt"}

    def read_stored_bytes(self):
        """Return the contents of all files in the data directory, with segments decompressed."""
        chunks = [path.read_bytes() for path in self.data_path.rglob("*") if path.is_file()]
        for path in self.data_path.glob("clusters/*/*.warc.zst"):
            with SegmentReader(path) as reader:
                chunks.append(reader.dictionary or b"")
                chunks += [repr(record).encode() for *_, record in reader.scan_records()]
        return b"".join(chunks)
