"""Processes that push made-up batches to a real daemon, as any user."""

import itertools
import multiprocessing
import os
import socket
import time
from contextlib import contextmanager, suppress

import numpy as np

from rankwatch.records.wire import CONTEXT
from rigs.scenes import batch

STRANGER = 61001  # a uid that has no rights
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(20, b"\0") + bytes(32)
READY = b"\x04\x1a\x05READY\x0bSocket-Type\x00\x00\x00\x04PUSH"


def connected(path):
    peer = socket.socket(socket.AF_UNIX)
    peer.settimeout(30)
    try:
        peer.connect(str(path))
    except OSError:
        peer.close()
        raise
    return peer


def is_closed(peer):
    """Reads to the end, and raises TimeoutError if there is none."""
    with suppress(ConnectionResetError):
        while peer.recv(4096):
            pass
    return True


def raw_peer(path):
    peer = connected(path)
    try:
        peer.sendall(GREETING + READY)
        answer = b""
        while b"PULL" not in answer:
            if not (more := peer.recv(256)):
                raise ConnectionResetError
            answer += more
    except OSError:
        peer.close()
        raise
    return peer


def frame(body, more=False):
    return bytes([2 | more]) + len(body).to_bytes(8) + body


def ping(context=b""):
    return bytes([4, 7 + len(context)]) + b"\x04PING\0\0" + context


def live_batch(*tables, **changes):
    now = time.monotonic_ns()
    own = {"pid": os.getpid(), "tid": os.getpid(), "size": 1, "init_ns": now - 10**8, "start_ns": now - 10**8}
    return batch(*tables, **own | {"end_ns": now} | changes)


def whole_job(job_id, **changes):
    return frame(live_batch(**{"run": f"run-{job_id}", "job_id": job_id, "last": True, "finalized": True} | changes))


def send_job(path, job_id, **changes):
    with raw_peer(path) as peer:
        peer.sendall(whole_job(job_id, **changes))


@contextmanager
def as_user(uid, work, *arguments):
    """Needs root. The process is killed at the end."""

    def become():
        os.setgid(uid)
        os.setuid(uid)
        work(*arguments)

    process = multiprocessing.get_context("fork").Process(target=become)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def flood(path, job_id, connections):
    """Valid batches that claim another's job, each with new contexts, from the lowest priority."""
    os.nice(19)
    contexts, peers = np.zeros(1000, CONTEXT), []
    for number in itertools.count():
        contexts["id"] = 1000 * number + np.arange(1000)
        message = frame(live_batch([(0, 1e-5)] * 10, (), contexts, run=f"run-{number % 600}", job_id=job_id))
        with suppress(OSError):
            if len(peers) < connections:
                peers.append(raw_peer(path))
                peers[-1].setblocking(False)
        for peer in peers:
            with suppress(OSError):
                peer.sendall(message)
