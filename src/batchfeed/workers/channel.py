"""Messages and file descriptors over a socket pair."""

from __future__ import annotations

import array
import os
import pickle
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_HEADER = struct.Struct("QQ")  # the pickle's size, and the number of descriptors


def send(channel: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    pickled = pickle.dumps(message, 5)
    # A program may have restored SIGPIPE's default, which a dead worker would then trigger.
    flags = getattr(socket, "MSG_NOSIGNAL", 0)
    channel.sendall(_HEADER.pack(len(pickled), len(descriptors)) + pickled, flags)
    for descriptor in descriptors:
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))
        channel.sendmsg([b"."], [rights], flags)


@contextmanager
def receive(channel: socket.socket) -> Iterator[tuple[Any, list[int]]]:
    """A message and its descriptors, which are closed afterwards. Raises EOFError at the end."""
    size, count = _HEADER.unpack(_exactly(channel, _HEADER.size))
    message = pickle.loads(_exactly(channel, size))
    descriptors: list[int] = []
    try:
        for _ in range(count):
            data, received, _, _ = socket.recv_fds(channel, 1, 1)
            if not data:
                raise EOFError
            if not received:
                raise OSError("cannot receive shared memory: too many files are open (ulimit -n)")
            descriptors += received
        yield message, descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return data
