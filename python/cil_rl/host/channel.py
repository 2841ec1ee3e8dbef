"""The socket to `cil`, which arrives as standard input. `envs/src/bridge/child.rs` is the other end."""

import contextlib
import json
import os
import socket
from time import monotonic

DONE = b"."
BEAT = b"+"
RESEED = b"r"


class Channel:
    def __init__(self, beat_seconds: float) -> None:
        self.socket = socket.socket(fileno=os.dup(0))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self.descriptor = self.socket.fileno()
        self.beat_seconds = beat_seconds
        self.beat_due = 0.0

    def send(self, kind: str, content: object) -> None:
        # Nobody is left to tell if `cil` has gone.
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(json.dumps({kind: content}).encode() + b"\n")

    def receive_files(self) -> list[int]:
        """The shared memory, the frame library and the pipe of requests. Nothing if `cil` only wanted a description."""
        return socket.recv_fds(self.socket, 1, 3)[1]

    def receive_request(self, requests: int) -> bytes:
        """Reports the last request as done and waits for the next. The result is empty when `cil` has disconnected."""
        os.write(self.descriptor, DONE)
        request = os.read(requests, 1)
        self.beat_due = monotonic() + self.beat_seconds
        return request

    def beat(self) -> None:
        """Restarts the clock for a hang, so that the limit holds for one call and not for a whole group."""
        if monotonic() > self.beat_due:
            os.write(self.descriptor, BEAT)
            self.beat_due = monotonic() + self.beat_seconds
