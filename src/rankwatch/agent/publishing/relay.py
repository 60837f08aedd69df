"""A proxy between the subscribers' port and libzmq, which bounds neither connections nor what a peer sends."""

import asyncio
import os
import resource
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn

import zmq

from rankwatch.agent.publishing.allowance import MAX_BYTES, Allowance
from rankwatch.agent.publishing.audiences import Audiences
from rankwatch.agent.publishing.endpoints import listening
from rankwatch.sources.shims.limits import Shares
from rankwatch.sources.shims.zmtp import ProtocolError
from rankwatch.sources.users import owner_of

MAX_SUBSCRIBERS = 256
ACCEPTS_A_SECOND = 50
_BURST_SECONDS = 2.0  # after a quiet time, this many seconds' accepts may come at once
_SPARE_DESCRIPTORS = 128  # more than libzmq's backlog
_CHUNK_BYTES = 64 << 10
_LINGER_SECONDS = 0.5


class Relay:
    """A thread accepts subscribers, and copies bytes between each and a private connection to libzmq."""

    def __init__(self, endpoint: str, audiences: Audiences, curve: bool) -> None:
        self._audiences, self._curve = audiences, curve
        self._shares = Shares()
        self._links: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._resources = ExitStack()
        self._listener, self.endpoint = self._resources.enter_context(listening(endpoint))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="relay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Call this after libzmq has closed its sockets. Their last messages are still passed on."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._resources.close()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they must interrupt the main thread
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            accepting = self._loop.create_task(self._accept())
            runner.run(self._closing.wait())
            accepting.cancel()
            runner.run(asyncio.wait([accepting, *self._links], timeout=_LINGER_SECONDS))

    async def _accept(self) -> None:
        due = 0.0
        while True:
            with suppress(OSError):
                subscriber, _ = await self._loop.sock_accept(self._listener)
                self._links.add(link := asyncio.create_task(self._serve(subscriber)))
                link.add_done_callback(self._links.discard)
            due = max(due, time.monotonic() - _BURST_SECONDS) + 1 / ACCEPTS_A_SECOND
            await asyncio.sleep(due - time.monotonic())

    async def _serve(self, subscriber: socket.socket) -> None:
        """A subscriber that is refused or disconnected will connect again by itself."""
        with subscriber, ExitStack() as stack, suppress(OSError, zmq.ZMQError):
            owner, (descriptors, _) = owner_of(subscriber), resource.getrlimit(resource.RLIMIT_NOFILE)
            if not self._shares.take(owner, 1, min(MAX_SUBSCRIBERS, descriptors // 16)):
                return
            stack.callback(self._shares.give_back, owner, 1)
            # libzmq aborts the process if it has no descriptor for a connection.
            if descriptors - len(os.listdir("/proc/self/fd")) < _SPARE_DESCRIPTORS:  # noqa: PTH208
                return
            if subscriber.family != socket.AF_UNIX:
                subscriber.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            address = stack.enter_context(self._audiences.joined(owner if isinstance(owner, int) else None))
            publisher = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
            publisher.connect(address)
            await self._exchange(subscriber, publisher)

    async def _exchange(self, subscriber: socket.socket, publisher: socket.socket) -> None:
        allowance = Allowance(self._curve)
        try:
            async with asyncio.TaskGroup() as both:
                both.create_task(self._copy(subscriber, publisher, MAX_BYTES, allowance.admit))
                both.create_task(self._copy(publisher, subscriber, _CHUNK_BYTES, allowance.note_sent))
        except* (OSError, EOFError, ProtocolError):
            pass

    async def _copy(
        self, source: socket.socket, target: socket.socket, chunk_bytes: int, screen: Callable[[bytes], bytes]
    ) -> NoReturn:
        while data := await self._loop.sock_recv(source, chunk_bytes):
            await self._loop.sock_sendall(target, screen(data))
        raise EOFError
