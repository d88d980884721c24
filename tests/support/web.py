"""Reading from Flower and the dashboard as a script would."""

import base64
import json
import urllib.error
import urllib.request

from tests.harness import free_port, until


def fetch(url, auth=None, method="GET", **headers):
    """The status, or None if nothing listens, and the body."""
    if auth:
        headers["Authorization"] = f"Basic {base64.b64encode(auth.encode()).decode()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers, method=method), timeout=30) as reply:
            return reply.status, reply.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


def api(url, auth, path):
    status, body = fetch(f"{url}/api/{path}", auth)
    return json.loads(body) if status == 200 else {}


def start_dashboard(machine, *options, port=None, env=None):
    """Its process, which has its `url`."""
    port = port or free_port()
    process = machine.start("dashboard", "--port", port, *options, env=env)
    until(lambda: "Dashboard: " in process.err() or process.poll() is not None)
    assert process.poll() is None, process.err()
    process.url, process.port = process.err().split()[1], port
    return process
