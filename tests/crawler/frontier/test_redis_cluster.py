"""Tests for the Redis connection: cluster failover, slot migration, transient errors and TLS."""

import json
import shutil
import signal
import time

import pytest
import trustme
from redis import ResponseError

from tests.support.servers import find_free_port, make_html, make_tree_routes, wait_until
from webatlas.crawler.frontier.connection import UNAVAILABLE_ERRORS, translate_transient_errors
from webatlas.crawler.frontier.shards import compute_shard, get_shard_key

pytestmark = pytest.mark.slow


def start_cluster(start_redis):
    options = ["--cluster-enabled", "yes", "--cluster-node-timeout", 1500]
    options += ["--repl-diskless-sync-delay", 0, "--masterauth", "hunter2"]
    nodes = [start_redis(*options, password="hunter2") for _ in range(6)]
    for number, node in enumerate(nodes):
        node.client.execute_command("CLUSTER SET-CONFIG-EPOCH", number + 1)
    for node, (low, high) in zip(nodes, [(0, 5460), (5461, 10922), (10923, 16383)], strict=False):
        node.client.execute_command("CLUSTER ADDSLOTS", *range(low, high + 1))
    for node in nodes[1:]:
        nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", node.port)
    ids = [node.client.execute_command("CLUSTER MYID") for node in nodes]

    def get_cluster_nodes(node):
        return str(node.client.execute_command("CLUSTER NODES"))

    wait_until(lambda: all(id in get_cluster_nodes(node) for id in ids for node in nodes))
    for primary, replica in zip(ids[:3], nodes[3:], strict=True):
        replica.client.execute_command("CLUSTER REPLICATE", primary)
    wait_until(lambda: all(n.client.info().get("master_link_status") == "up" for n in nodes[3:]))
    wait_until(lambda: all(get_cluster_nodes(node).count("slave") == 3 for node in nodes))
    return nodes


def start_chains(cli, serve_site, redis, workers):
    """Crawl chains of pages across hosts, in which one lost link loses all later pages."""
    sites = [serve_site({}) for _ in range(12)]
    for step in range(60):
        for number, site in enumerate(sites):
            next_links = [f"{sites[(number + 5) % 12].origin}/{step + 1}"] if step < 59 else []
            site.routes[f"/{step}"] = make_html(f"{number} {step}", *next_links)
    seeds = [site.origin + "/0" for site in sites]
    processes = [cli.start_crawl(*seeds, "--redis", redis.url, delay=0.1) for _ in range(workers)]
    wait_until(lambda: sum(len(site.requested) for site in sites) > 150)
    return sites, processes


@pytest.mark.parametrize("kills_worker", [False, True])
def test_no_page_is_lost_in_failover_with_unreplicated_writes(
    cli, serve_site, start_redis, kills_worker
):
    nodes = start_cluster(start_redis)
    sites, workers = start_chains(cli, serve_site, nodes[0], 1 if kills_worker else 2)
    assert all(node.client.dbsize() for node in nodes[:3])

    nodes[3].process.send_signal(signal.SIGSTOP)
    nodes[0].client.client_kill_filter(_type="replica")
    time.sleep(1)
    if kills_worker:
        workers.pop().kill()
    nodes[0].kill()
    nodes[3].process.send_signal(signal.SIGCONT)

    errors = [cli.wait_for_exit(worker).stderr for worker in workers]
    if kills_worker:
        wait_until(lambda: nodes[3].client.info()["role"] == "master")
        cli.crawl("--redis", nodes[1].url)
    else:
        assert "rolled back" not in "".join(errors)
        assert cli.get_status("--redis", nodes[1].url)["totals"]["pages"] == 720
    cli.assert_stored(*sites)


def test_crawl_completes_during_slot_migration(cli, serve_site, start_redis):
    nodes = start_cluster(start_redis)[:3]
    sites, (worker,) = start_chains(cli, serve_site, nodes[0], 1)
    key = get_shard_key("web", compute_shard(sites[0].host, 16), "epoch")
    slot = nodes[0].client.execute_command("CLUSTER KEYSLOT", key)
    source = next(node for node in nodes if node.client.keys(key))
    target = nodes[nodes.index(source) - 1]
    source_id, target_id = (
        node.client.execute_command("CLUSTER MYID") for node in (source, target)
    )
    target.client.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", source_id)
    source.client.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", target_id)
    while keys := source.client.execute_command("CLUSTER GETKEYSINSLOT", slot, 1):
        source.client.migrate("127.0.0.1", target.port, keys, 0, 5000, auth="hunter2")
        time.sleep(0.1)
    for node in (target, source):
        node.client.execute_command("CLUSTER SETSLOT", slot, "NODE", target_id)
    cli.wait_for_exit(worker)
    cli.assert_stored(*sites)


def test_worker_retries_transient_errors_without_info_permission(cli, serve_site, start_redis):
    redis = start_redis("--lua-time-limit", 50)
    redis.client.execute_command("ACL SETUSER default -info")
    sites, (worker,) = start_chains(cli, serve_site, redis, 1)
    blocking_connection = redis.client.connection_pool.get_connection()
    for start_command, stop_command, expected_error in [
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "NOREPLICAS"),
        (f"REPLICAOF 127.0.0.1 {find_free_port()}", "REPLICAOF NO ONE", "read only"),
        (("EVAL", "while true do end", 0), "SCRIPT KILL", "BUSY"),
    ]:
        blocking_connection.send_command(
            *(start_command.split() if isinstance(start_command, str) else start_command)
        )
        assert expected_error in next(line for line in worker.stderr if "waiting for it" in line)
        redis.client.execute_command(stop_command)
        assert any("Reconnected to Redis" in line for line in worker.stderr)
    cli.wait_for_exit(worker)
    cli.assert_stored(*sites)


def test_readonly_script_error_of_redis_6_is_transient():
    reply = (
        "Error running script (call to f_5e1f): @user_script:24: @user_script: 24: "
        "-READONLY You can't write against a read only replica."
    )
    with pytest.raises(UNAVAILABLE_ERRORS), translate_transient_errors():
        raise ResponseError(reply)


@pytest.mark.skipif(not shutil.which("redis-server"), reason="the bundled Valkey has no TLS")
def test_worker_connects_to_redis_with_tls_and_password(cli, serve_site, start_redis):
    authority, port = trustme.CA(), find_free_port()
    ca, key = cli.directory / "ca.pem", cli.directory / "key.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
    options = ["--tls-port", port, "--tls-cert-file", key, "--tls-key-file", key]
    start_redis(*options, "--tls-auth-clients", "no", password="hunter2", binary="redis-server")
    site, url = (
        serve_site(make_tree_routes(5)),
        f"rediss://:hunter2@127.0.0.1:{port}?ssl_ca_certs={ca}",
    )
    result = cli.crawl(site.url, "--redis", url.replace("hunter2", "wrong"), expected_status=1)
    assert "password" in result.stderr and "wrong" not in result.stderr
    cli.crawl(site.url, "--redis", url)
    params = json.dumps({"ssl": True, "ssl_ca_certs": str(ca), "password": "hunter2"})
    settings = ("REDIS_HOST=127.0.0.1", f"REDIS_PORT={port}", f"REDIS_PARAMS={params}")
    cli.crawl("--refresh", "all", *(f"-s{setting}" for setting in settings))
    cli.assert_stored(site)
