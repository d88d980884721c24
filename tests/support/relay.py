"""A TCP relay between two ports of this machine."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Passes each new connection on to the port in `target`. `change` may rewrite the bytes."""

    def __init__(self, target, change=bytes):
        self.target, self._change = target, change
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                for direction in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=direction, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError), source:
            while data := source.recv(1 << 20):
                target.sendall(self._change(data))
            target.shutdown(socket.SHUT_WR)

    def close(self):
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)  # which wakes the thread in `accept`
