"""Reading from Flower as a browser or a script would."""

import base64
import json
import urllib.error
import urllib.request


def fetch(url, auth=None):
    """The status, or None if nothing listens, and the body."""
    headers = {"Authorization": f"Basic {base64.b64encode(auth.encode()).decode()}"} if auth else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, ""
    except OSError:
        return None, ""


def api(url, auth, path):
    status, body = fetch(f"{url}/api/{path}", auth)
    return json.loads(body) if status == 200 else {}
