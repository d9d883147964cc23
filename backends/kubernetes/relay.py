"""`kubectl port-forward` reaches only a pod's loopback, so this leads from there to a server."""

import socket
import socketserver
import threading
from contextlib import suppress


def relay(host: str, port: int) -> None:
    """Forwards from the same port on loopback, for as long as this process lives."""

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection((host, port)) as server:
                threading.Thread(target=_copy, args=(self.request, server), daemon=True).start()
                _copy(server, self.request)

    listener = socketserver.ThreadingTCPServer(("127.0.0.1", port), Connection)
    listener.daemon_threads = True
    threading.Thread(target=listener.serve_forever, daemon=True).start()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
