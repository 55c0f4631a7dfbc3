"""SeaweedFS and OpenSearch on loopback, run from the directory in $WEBATLAS_TEST_SERVERS."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import urllib3

from tests.support.servers import find_free_port, wait_until

SECRET = "dummy-secret-key"

_JAVA_OPTIONS = ["-Xms512m", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def require_program(program):
    install_directory = os.environ.get("WEBATLAS_TEST_SERVERS")
    if not install_directory:
        pytest.skip("SeaweedFS and OpenSearch are missing: .ci/run installs them")
    return Path(install_directory).absolute() / program


def _get_status(method, url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request(method, url, retries=False, timeout=10).status


class S3Server:
    """SeaweedFS with the bucket `crawls`. `env` has the environment variables for a client."""

    def __init__(self, directory):
        ports = {component: find_free_port() for component in ("master", "volume", "filer", "s3")}
        self._filer = f"http://127.0.0.1:{ports['filer']}"
        self._directory = directory
        self._command = [require_program("bin/weed"), "server", "-s3", f"-dir={directory}"]
        self._command += [f"-{component}.port={port}" for component, port in ports.items()]
        self._command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        self._command += ["-master.volumeSizeLimitMB=256", "-volume.max=100"]
        self._command += ["-s3.port.iceberg=0"]
        self.url = f"http://127.0.0.1:{ports['s3']}"
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            # Tests must never request credentials from a cloud metadata service.
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": self.url,
        }
        self.start()

    def start(self):
        self._process = subprocess.Popen(
            self._command,
            cwd=self._directory,
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            wait_until(lambda: _get_status("POST", f"{self._filer}/buckets/crawls/") in (201, 409))
            wait_until(lambda: _get_status("GET", self.url))
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()
        self._process.wait()


class SearchCluster:
    """An OpenSearch cluster. Node 0 is the cluster manager, so any other node may be killed."""

    def __init__(self, node_count):
        self._home = require_program("libexec/opensearch")
        # OpenSearch does not run as root, and other users cannot access pytest's directories.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._directory = Path(tempfile.mkdtemp(prefix="opensearch-"))
        self._directory.chmod(0o755)
        self.ports, self._manager_port = (
            [find_free_port() for _ in range(node_count)],
            find_free_port(),
        )
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        self.processes = [self._start_node(index) for index in range(node_count)]
        health = f"{self.urls[0]}/_cluster/health?wait_for_nodes={node_count}&timeout=1s"
        try:
            wait_until(lambda: _get_status("GET", health) == 200, 180)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        for process in self.processes:
            process.kill()
            process.wait()
        shutil.rmtree(self._directory)

    def list_files(self):
        return [path for path in self._directory.glob("*/data/**/*") if path.is_file()]

    def _start_node(self, index):
        node_directory = self._directory / str(index)
        (node_directory / "config").mkdir(parents=True)
        (node_directory / "config/log4j2.properties").write_text("rootLogger.level = error\n")
        agent = f"-javaagent:{self._home}/agent/opensearch-agent.jar"
        (node_directory / "config/jvm.options").write_text("\n".join([*_JAVA_OPTIONS, agent]))
        settings = {
            "node.name": f"node{index}",
            "node.roles": "[data]" if index else "[data, cluster_manager]",
            "network.host": "127.0.0.1",
            "http.port": self.ports[index],
            "transport.port": find_free_port() if index else self._manager_port,
            "discovery.seed_hosts": f"127.0.0.1:{self._manager_port}",
            "cluster.initial_cluster_manager_nodes": "node0",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            "http.max_content_length": "1mb",
            "path.data": node_directory / "data",
            "path.logs": node_directory / "logs",
        }
        lines = (f"{name}: {value}\n" for name, value in settings.items())
        (node_directory / "config/opensearch.yml").write_text("".join(lines))
        for path in (node_directory, node_directory / "config") if self._user else ():
            shutil.chown(path, self._user)
        env = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": require_program("lib/jvm"),
            "OPENSEARCH_PATH_CONF": node_directory / "config",
            "OPENSEARCH_TMPDIR": node_directory,
        }
        return subprocess.Popen(
            [self._home / "bin/opensearch"], cwd=node_directory, env=env, user=self._user
        )
