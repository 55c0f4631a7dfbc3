"""Tests unusual environments: long or non-UTF-8 paths, other Redis versions and macOS limits."""

import asyncio
import os
import resource
import sys
from contextlib import aclosing
from io import BytesIO, TextIOWrapper

import pytest
from redis.asyncio import Redis

from webatlas.app.cli.main import main
from webatlas.core.errors import WebatlasError
from webatlas.core.parsing.documents import reader_process
from webatlas.crawler.frontier.connection import RedisConnection
from webatlas.crawler.frontier.embedded import EmbeddedRedis
from webatlas.storage.repository.data_directory import MAX_PATH_BYTES

COMMANDS = [
    "build", "compact", "verify", "status", "pause", "resume", "map", "search apples",
    "export pages", "export documents", "export warc", "get {url}", "why {url}", "backlinks {url}",
]  # fmt: skip


def make_path(length, base_path):
    path = os.fsencode(base_path)
    while len(path) < length:
        remaining_length = length - len(path)
        path += b"/" + b"d" * (100 if remaining_length > 200 else remaining_length - 1)
    return os.fsdecode(path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems require UTF-8 filenames")
def test_commands_work_with_longest_non_utf8_path(cli, serve_site, capfdbinary):
    site = serve_site({"/": "<title>Fruit</title><p>apples"})
    cli.data_path = make_path(MAX_PATH_BYTES, cli.directory / os.fsdecode(b"caf\xe9 ?#%41"))
    cli.crawl(site.url)
    for command in COMMANDS:
        assert main([*command.format(url=site.url).split(), "--data", cli.data_path]) == 0
        output = capfdbinary.readouterr().out
        assert b"Fruit" in output or command not in ("search apples", "export documents")


@pytest.mark.slow
@pytest.mark.parametrize("length", [MAX_PATH_BYTES + 1, 5000])
def test_too_long_path_prints_one_line_error(cli, capsys, length):
    cli.data_path, url = make_path(length, cli.directory), "http://127.0.0.1:1/"
    for command in [*COMMANDS, "serve"]:
        assert main([*command.format(url=url).split(), "--data", cli.data_path]) in (1, 2)
        assert len(capsys.readouterr().err.splitlines()) == 1
    (line,) = cli.wait_for_exit(
        cli.spawn_module("webatlas", "demo", "--data", cli.data_path), 1
    ).stderr.splitlines()
    assert "too long" in line


def ping_redis(location):
    async def send_ping():
        async with aclosing(RedisConnection(location)) as redis:
            await redis.open()
            return await redis.client.ping()

    return asyncio.run(send_ping())


def test_embedded_redis_ignores_path_and_incompatible_rdb_file(tmp_path, monkeypatch):
    for name in ("redis-server", "valkey-server"):
        (tmp_path / name).symlink_to("/usr/bin/false")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert ping_redis(EmbeddedRedis(tmp_path))
    (snapshot,) = tmp_path.glob("redis/*/appendonlydir/*.rdb")
    snapshot.write_bytes(b"REDIS0012" + snapshot.read_bytes()[9:])  # The RDB header of Redis 7.4.
    assert ping_redis(EmbeddedRedis(tmp_path))


def test_unsupported_redis_version_is_reported(start_redis, monkeypatch):
    async def get_old_server_info(self):
        return {"redis_version": "6.0.16"}

    monkeypatch.setattr(Redis, "info", get_old_server_info)
    with pytest.raises(WebatlasError, match=r"is 6\.0\.16: 6\.2 or later is needed"):
        ping_redis(start_redis().url)


def test_documents_are_read_when_memory_limit_is_unsupported(monkeypatch, capsys):
    def reject_data_limit(kind, limits):
        if kind == resource.RLIMIT_DATA:
            raise ValueError("current limit exceeds maximum limit")  # As on macOS.

    body = rb"{\rtf1 apples}"
    monkeypatch.setattr(resource, "setrlimit", reject_data_limit)
    monkeypatch.setattr("signal.setitimer", lambda *_: None)
    monkeypatch.setattr("sys.stdin", TextIOWrapper(BytesIO(b"[%d, false]\n%b" % (len(body), body))))
    reader_process.serve_requests(1, 1 << 30, 1000)
    assert '"text": "apples"' in capsys.readouterr().out
