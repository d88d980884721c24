"""A webhook on loopback that records the notices that Apprise posts to it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cret-t0ken"


class Webhook:
    """It answers with `status`. While `is_open` is not set, it answers nothing."""

    def __init__(self):
        self.received, self.requests, self.status = [], 0, 200
        self.is_open = threading.Event()
        self.is_open.set()
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                webhook.requests += 1
                webhook.is_open.wait(120)
                status = webhook.status
                webhook.received += [notice] if status == 200 else []
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a sender may have given up
        self.url = f"json://127.0.0.1:{self._server.server_port}/{SECRET}"
        threading.Thread(target=self._server.serve_forever, args=[0.05]).start()

    def events(self, job):
        """What each notice of a job says has happened."""
        return [
            each["title"].partition(f"({job.id}) ")[2] for each in self.received if job.id in each["title"]
        ]

    def close(self):
        self.is_open.set()
        self._server.shutdown()
        self._server.server_close()
