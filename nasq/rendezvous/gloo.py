"""An HTTP key-value store through which Horovod's ranks exchange their addresses when they use Gloo.

Run it as `python -m nasq.rendezvous.gloo ADDRESS RANKS`.
"""

import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

_MOST_BYTES = 1 << 24
_values: dict[str, bytes] = {}


class _Handler(BaseHTTPRequestHandler):
    """The HTTP protocol of Horovod's key-value store: the path is the key, and the body is the value."""

    def do_PUT(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _MOST_BYTES:
            self._answer(HTTPStatus.BAD_REQUEST)
            return
        _values[self.path] = self.rfile.read(int(length))
        self._answer(HTTPStatus.OK)

    def do_GET(self) -> None:
        value = _values.get(self.path)
        if value is None:
            self._answer(HTTPStatus.NOT_FOUND)
        else:
            self._answer(HTTPStatus.OK, value)

    def do_DELETE(self) -> None:
        """Answer a rank's request to delete a group of keys with OK, but keep the values for slower ranks."""
        self._answer(HTTPStatus.OK)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: the ranks poll constantly, and nobody reads this output."""

    def _answer(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


def serve(address: str, ranks: str) -> None:
    """Run the key-value server on a free port of `address`, until this process is killed.

    First print a JSON list with the environment variables that tell each rank where the server is. `ranks` is
    the number of ranks.
    """
    with _Server((address, 0), _Handler) as server:
        port = str(server.server_address[1])
        variables = {"HOROVOD_GLOO_RENDEZVOUS_ADDR": address, "HOROVOD_GLOO_RENDEZVOUS_PORT": port}
        print(json.dumps([variables] * int(ranks)), flush=True)
        server.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
