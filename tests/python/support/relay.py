"""A TCP forwarder on loopback that can be slowed, cut and made to corrupt."""

import contextlib
import socket
import struct
import threading
import time


def _reset(connection):
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.shutdown(socket.SHUT_RD)  # Wakes its reader, and sends nothing.
    connection.close()


class Relay:
    """Forwards `address` to `target`. Its settings act on what the target sends."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.target = None
        self.connections = 0
        self.ended = set()  # The connections that their clients have closed.
        self.forwarded = 0
        self.bytes_per_second = None
        self.delay = 0  # Seconds before a new connection carries anything.
        self.flip_at = None  # Flips a bit of the byte that finds `forwarded` at this count.
        self.recording = None  # A bytearray that collects the traffic.
        self._wire = threading.Lock()  # All connections share the rate.
        self._free_at = 0
        self._cut = None
        self._sockets = []
        self._swallowed = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, how):
        """Either "reset", or "swallow", which leaves connections open and for ever silent."""
        self._cut = how
        for connection in list(self._sockets):
            if how == "reset":
                _reset(connection)
            else:
                self._swallowed.add(connection)

    def reset_newest(self):
        """Resets only the connection that came last."""
        for connection in self._sockets[-2:]:
            _reset(connection)

    def restore(self):
        """New connections work again."""
        self._cut = None

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut("reset")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._serve(self._listener.accept()[0])

    def _serve(self, client):
        self.connections += 1
        self._sockets.append(client)
        if self._cut == "swallow":
            return
        host, port = self.target.rsplit(":", 1)
        try:
            if self._cut == "reset":
                raise ConnectionResetError
            server = socket.create_connection((host, int(port)))
        except OSError:
            _reset(client)
            return
        self._sockets.append(server)
        for route in (client, server, False), (server, client, True):
            route[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=route, daemon=True).start()

    def _pump(self, source, sink, from_target):
        time.sleep(self.delay)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if source not in self._swallowed:
                    sink.sendall(self._disturb(bytearray(data)) if from_target else data)
        if not from_target:
            self.ended.add(source)
        if source not in self._swallowed:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def _disturb(self, data):
        if self.flip_at is not None and 0 <= self.flip_at - self.forwarded < len(data):
            data[self.flip_at - self.forwarded] ^= 1
        self.forwarded += len(data)
        if self.recording is not None:
            self.recording += data
        if rate := self.bytes_per_second:
            with self._wire:  # Turns are booked, since a lock would favour its last holder.
                self._free_at = done = max(self._free_at, time.monotonic()) + len(data) / rate
            time.sleep(max(0, done - time.monotonic()))
        return data
