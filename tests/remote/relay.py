"""A loopback TCP relay that counts what the server sends, and can drop or stall partway."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self._server_port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.downloaded_bytes = 0
        self.limit_bytes = None
        self.stalls = False
        self.limit_reached = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._hang_up(self._listener, *self._sockets)
        for line in (self._listener, *self._sockets):
            line.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                for line in (client, server):
                    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_download):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.downloaded_bytes += len(data) * is_download
                if self.limit_bytes and self.downloaded_bytes > self.limit_bytes:
                    self.limit_reached.set()
                    if self.stalls:
                        return
                    break
                sink.sendall(data)
        self._hang_up(source, sink)

    def _hang_up(self, *lines):
        for line in lines:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
