"""Tests for the origins that receive credentials, and for secret encryption."""

import shutil

import pytest
from scrapy.settings import Settings

from tests.support.servers import make_tree_routes
from webatlas.crawler.download.cipher import SecretCipher, WrongSecretError


def pop_sent_keys(site):
    sent_keys = {request.headers["X-Key"] for request in site.log}
    site.log.clear()
    return sent_keys


@pytest.mark.slow
def test_secret_is_sent_only_to_seeds_it_was_given_with(cli, serve_site):
    public, staging, other = (serve_site(make_tree_routes(2)) for _ in range(3))
    refresh, key = ("--refresh", "all"), ("--header", "X-Key: sesame")
    cli.crawl(public.url)
    assert "name the seeds" in cli.crawl(*refresh, *key).stderr
    cli.crawl(staging.url, *key)
    shutil.rmtree(cli.data_path / "redis")
    assert not cli.crawl(*refresh, *key).stderr
    assert (pop_sent_keys(public), pop_sent_keys(staging)) == ({None}, {"sesame"})
    assert f"{staging.host} was crawled with a login" in cli.crawl(*refresh).stderr

    cli.crawl(other.url, "--header", "X-Key: another")
    assert "name the seeds" in cli.crawl(*refresh, "--header", "X-Key: another").stderr
    assert pop_sent_keys(staging) == {None} and b"sesame" not in cli.read_stored_bytes()


def test_ciphertext_is_decrypted_only_with_same_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for settings in ({}, {"REDIS_URL": "redis://:hunter2@db"}, {"WEBATLAS_SECRET": "ours"}):
        ciphertext = SecretCipher(Settings(settings)).encrypt(b"session=1")
        assert SecretCipher(Settings(settings)).decrypt(ciphertext) == b"session=1"
        with pytest.raises(WrongSecretError):
            SecretCipher(Settings({"WEBATLAS_SECRET": "theirs"})).decrypt(ciphertext)
    assert (tmp_path / "webatlas/secret").stat().st_mode & 0o077 == 0


def test_workers_without_a_home_directory_share_a_secret_in_the_data_directory(
    tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    first, second = (SecretCipher(Settings({"WEBATLAS_DATA": tmp_path})) for _ in range(2))
    assert second.decrypt(first.encrypt(b"cookie")) == b"cookie"
    assert (tmp_path / "redis/secret").stat().st_mode & 0o077 == 0
