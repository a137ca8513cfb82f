"""The program of a worker process."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from batchfeed.engine.pipeline import Pipeline
from batchfeed.workers import fleet, parcels, shared
from batchfeed.workers.channel import receive, send

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int) -> None:
    _follow(parent)
    with suppress(RuntimeError):  # there may be no stderr
        faulthandler.enable()
    os.set_inheritable(descriptor, False)  # the parent learns of a death when the socket closes
    channel, lender = socket.socket(fileno=descriptor), shared.Lender()
    os.register_at_fork(after_in_child=channel.close)
    with suppress(EOFError, ConnectionError):
        if (pipeline := _load(channel)) is not None:
            while True:
                _serve(channel, pipeline, lender)
    os._exit(0)


def _follow(parent: int) -> None:
    """Die with the parent, however it ends and whatever this process is doing."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform == "linux":  # unlike the thread, this needs no GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=watch, name="batchfeed-watch", daemon=True).start()


def _load(channel: socket.socket) -> Pipeline | None:
    with receive(channel) as ((pickled, spans), descriptors):
        try:
            memory = [shared.mapped(descriptor, private=True) for descriptor in descriptors]
            pipeline: Pipeline = parcels.unpack(pickled, [memory[0][span] for span in spans])
        except Exception as cause:
            send(channel, parcels.pack(fleet.unloadable(cause)).pickled)
            return None
    send(channel, None)
    return pipeline


def _serve(channel: socket.socket, pipeline: Pipeline, lender: shared.Lender) -> None:
    with receive(channel) as ((request, returned), _):
        lender.take_back(returned)
    parcel = fleet.answer(pipeline, request, lender.buffers)
    loans, descriptors = lender.lend(parcel.parts)
    send(channel, (parcel.pickled, loans), descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
