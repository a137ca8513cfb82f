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

from batchfeed.workers import shared
from batchfeed.workers.channel import receive, send
from batchfeed.workers.fleet import Service
from batchfeed.workers.parcels import Parcel

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int) -> None:
    _follow(parent)
    with suppress(RuntimeError):  # there may be no stderr
        faulthandler.enable()
    os.set_inheritable(descriptor, False)  # the parent learns of a death when the socket closes
    channel, service, lender = socket.socket(fileno=descriptor), Service(), shared.Lender()
    os.register_at_fork(after_in_child=channel.close)
    with suppress(EOFError, ConnectionError):
        _load(channel, service)
        while True:
            _serve(channel, service, lender)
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


def _load(channel: socket.socket, service: Service) -> None:
    with receive(channel) as ((pickled, spans), descriptors):
        memory = [shared.mapped(descriptor, private=True) for descriptor in descriptors]
    send(channel, service.load(Parcel(pickled, [memory[0][span] for span in spans])))


def _serve(channel: socket.socket, service: Service, lender: shared.Lender) -> None:
    with receive(channel) as ((request, returned), _):
        lender.take_back(returned)
    parcel = service.run(request, lender.buffers)
    loans, descriptors = lender.lend(parcel.parts)
    send(channel, (parcel.pickled, loans), descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
