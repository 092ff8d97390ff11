"""A worker's connection to the supervisor: one JSON object per line over a Unix socket."""

from __future__ import annotations

import socket

# Bound now, because tests mock these modules.
from json import dumps, loads
from os import close, getpid, read, write
from typing import Any


def encode(message: dict[str, Any]) -> bytes:
    # The leading newline ends whatever a killed process left half written.
    return f"\n{dumps(message)}\n".encode()


class Channel:
    def __init__(self, address: str, name: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address)
        self.descriptor = connection.detach()
        self._unread = b""
        self.send("hello", name=name, pid=getpid())

    def send(self, event: str, **fields: Any) -> None:
        data = encode({"event": event, **fields})
        try:
            while data:
                data = data[write(self.descriptor, data) :]
        except ConnectionError:
            pass  # The supervisor is gone; the keeper notices and ends everything.

    def receive(self) -> dict[str, Any] | None:
        """Return the next order, or None if the supervisor has closed the connection."""
        while True:
            line, complete, rest = self._unread.partition(b"\n")
            if complete:
                self._unread = rest
                if line:
                    return loads(line)
                continue
            try:
                data = read(self.descriptor, 1 << 16)
            except ConnectionError:
                return None
            if not data:
                return None
            self._unread += data

    def close(self) -> None:
        close(self.descriptor)
