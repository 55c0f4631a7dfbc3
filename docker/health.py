"""Container health checks: `health.py worker` or `health.py app PORT`."""

import json
import socket
import subprocess
import sys
from http.client import HTTPConnection


def check_worker() -> str | None:
    """Return an error message unless this container's worker has a recent heartbeat."""
    status = json.loads(subprocess.check_output(["webatlas", "status", "--json"]))
    hosts = {worker["id"].rsplit("-", 2)[0] for worker in status["workers"]}
    return None if socket.gethostname() in hosts else "no heartbeat from this container's worker"


def check_app(port: int) -> str | None:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    connection.request("GET", "/")
    status = connection.getresponse().status
    return None if status == 200 else f"the app returned HTTP {status}"


if __name__ == "__main__":
    try:
        sys.exit(check_worker() if sys.argv[1] == "worker" else check_app(int(sys.argv[2])))
    except (subprocess.CalledProcessError, OSError) as error:
        sys.exit(str(error))
