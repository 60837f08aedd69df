"""The connections to the daemons: one socket each, so that every message and every silence has an endpoint."""

import itertools
import resource
import select
import time
from collections import OrderedDict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import zmq
from zmq.utils.monitor import parse_monitor_message

from rankwatch.client.keys import read_key_pair, read_public_key
from rankwatch.client.node import Event, Node
from rankwatch.records.errors import RankwatchError, UsageError
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS

_SILENT_SECONDS = 3 * HEARTBEAT_SECONDS
# Thousands of handshakes at once would take long enough to look like silence. CURVE's take about 1 ms of CPU each.
_ROUND_SECONDS = 0.1
_CONNECTIONS_A_ROUND = 50
_CURVE_CONNECTIONS_A_ROUND = 10
_RECONNECT_MS = 500  # libzmq adds up to as much again, at random
_MAX_MESSAGE_BYTES = 4 << 20
_MAX_MONITORS = 100  # each takes two more sockets, and libzmq looks at all of them whenever any socket closes
_SPARE_DESCRIPTORS = 2 * _MAX_MONITORS + 500
_REFUSALS: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "does not allow our key; its `curve_clients` must hold our public key",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "failed the handshake; give the server key if, and only if, it uses CURVE",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "hung up in the handshake; is the server key wrong, missing or not needed?",
}


def follow(
    endpoints: Iterable[str],
    *,
    server_key: str | PathLike[str] | None = None,
    key: str | PathLike[str] | None = None,
) -> Generator[Event, None, None]:
    """Yields each alert message once, those already open too, each job's end, and notices about the nodes.

    For CURVE, `server_key` is the daemons' public key file. `key` is our secret key file, for daemons that list their
    clients. It connects when the first event is asked for, and disconnects when the generator is closed.
    """
    if isinstance(endpoints, str) or not (nodes := [Node(endpoint) for endpoint in dict.fromkeys(endpoints)]):
        raise UsageError("give a list of one or more endpoints")
    if key and not server_key:
        raise UsageError("a key of our own is of no use without the server key")
    options: dict[int, int | bytes] = {
        zmq.LINGER: 0,
        zmq.MAXMSGSIZE: _MAX_MESSAGE_BYTES,
        zmq.RECONNECT_IVL: _RECONNECT_MS,
        zmq.SUBSCRIBE: b"",
    }
    if server_key:
        public, secret = read_key_pair(Path(key)) if key else zmq.curve_keypair()
        options[zmq.CURVE_SERVERKEY] = read_public_key(Path(server_key))
        options |= {zmq.CURVE_PUBLICKEY: public, zmq.CURVE_SECRETKEY: secret}
    with closing(_Links(nodes, options)) as links:
        while True:
            yield from links.wait()


@dataclass(slots=True)
class _Link:
    node: Node
    socket: "zmq.Socket[bytes]"
    monitor: "zmq.Socket[bytes] | None"  # until the first message
    deadline: float
    trouble: str | None  # the kind of notice given since the last message
    silences: int  # deadlines passed since then


class _Links:
    def __init__(self, nodes: list[Node], options: dict[int, int | bytes]) -> None:
        descriptors = _allow_descriptors(len(nodes))
        self._unconnected = nodes[::-1]
        self._next_round = 0.0
        self._options = options
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, descriptors)
        # zmq.Poller would look at every socket for every message.
        self._epoll = select.epoll()
        self._links: OrderedDict[int, _Link] = OrderedDict()  # by descriptor, the earliest deadline first
        self._ready: dict[int, None] = {}
        self._monitors = 0
        self._serial = itertools.count()

    def wait(self) -> Iterator[Event]:
        due = self._next_round if self._unconnected else max(self._oldest()[1].deadline, self._next_round)
        seconds = 0 if self._ready else max(due - time.monotonic(), 0)
        # A socket's descriptor tells only of changes, so it stays ready until it is found empty.
        ready = self._ready | {descriptor: None for descriptor, _ in self._epoll.poll(seconds)}
        self._ready = {}
        for descriptor in ready:
            yield from self._read(descriptor)
        if time.monotonic() >= due:
            self._next_round = time.monotonic() + _ROUND_SECONDS
            for _ in range(
                _CURVE_CONNECTIONS_A_ROUND if zmq.CURVE_SERVERKEY in self._options else _CONNECTIONS_A_ROUND
            ):
                yield from self._connect_next()

    def close(self) -> None:
        for link in self._links.values():
            self._end_monitor(link)
        self._context.destroy(linger=0)
        self._epoll.close()

    def _oldest(self) -> tuple[int, _Link]:
        return next(iter(self._links.items()))

    def _connect_next(self) -> Iterator[Event]:
        if self._unconnected:
            self._connect(self._unconnected.pop())
            return
        descriptor, link = self._oldest()
        if link.deadline <= time.monotonic():
            # If the caller was slow to ask for events, the node's message may be waiting unread.
            self._ready.pop(descriptor, None)
            yield from self._read(descriptor)
            if descriptor not in self._ready:
                yield from self._start_over(descriptor)

    def _connect(self, node: Node, trouble: str | None = None, silences: int = 0) -> None:
        socket = self._context.socket(zmq.SUB)
        for option, value in self._options.items():
            socket.set(option, value)
        socket.ipv6 = "[" in node.endpoint
        link = _Link(node, socket, self._monitor(socket), time.monotonic() + _SILENT_SECONDS, trouble, silences)
        descriptor = socket.fileno()
        self._links[descriptor] = link
        self._epoll.register(descriptor, select.EPOLLIN)
        self._ready[descriptor] = None
        try:
            socket.connect(node.endpoint)
        except (zmq.ZMQError, UnicodeError):
            raise UsageError(f"{node.endpoint!r} is not an endpoint; write it as tcp://HOST:PORT") from None

    def _read(self, descriptor: int) -> Iterator[Event]:
        """One message at a time, so that a busy node does not starve the others."""
        link = self._links[descriptor]
        try:
            frames = link.socket.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return
        self._ready[descriptor] = None
        self._postpone(descriptor)
        link.silences = 0
        self._end_monitor(link)
        if link.trouble:
            link.trouble = None
            yield link.node.notice("back", f"{link.node.endpoint} answers now")
        yield from link.node.read(frames)

    def _postpone(self, descriptor: int) -> None:
        self._links.move_to_end(descriptor)
        self._links[descriptor].deadline = time.monotonic() + _SILENT_SECONDS

    def _start_over(self, descriptor: int) -> Iterator[Event]:
        """libzmq never reconnects if a node vanishes without closing, or after a failed handshake."""
        link = self._links[descriptor]
        link.silences += 1
        # Reconnect less and less often, or a busy host would cut every handshake short and never finish one.
        if link.silences not in (1, 2, 4) and link.silences % 8:
            self._postpone(descriptor)
            return
        del self._links[descriptor]
        endpoint, refusal = link.node.endpoint, _refusal(link)
        self._end_monitor(link)
        self._epoll.unregister(descriptor)
        link.socket.close()
        self._connect(link.node, "refused" if refusal else link.trouble or "silent", link.silences)
        if refusal and link.trouble != "refused":
            yield link.node.notice("refused", f"{endpoint} {refusal}")
        elif not link.trouble:
            yield link.node.notice(
                "silent", f"nothing from {endpoint} for {_SILENT_SECONDS:g} s; is its daemon running?"
            )

    def _monitor(self, socket: "zmq.Socket[bytes]") -> "zmq.Socket[bytes] | None":
        if self._monitors == _MAX_MONITORS:
            return None
        self._monitors += 1
        address = f"inproc://monitor-{next(self._serial)}"
        socket.monitor(address, sum(_REFUSALS))
        monitor = self._context.socket(zmq.PAIR)
        monitor.rcvhwm = 0  # A full monitor would block libzmq's thread, and so every node.
        monitor.connect(address)
        return monitor

    def _end_monitor(self, link: _Link) -> None:
        if link.monitor:
            link.socket.disable_monitor()
            link.monitor.close()
            link.monitor = None
            self._monitors -= 1


def _refusal(link: _Link) -> str | None:
    if link.monitor and link.monitor.poll(0):
        return _REFUSALS[parse_monitor_message(link.monitor.recv_multipart())["event"]]
    return None


def _allow_descriptors(nodes: int) -> int:
    needed = 2 * nodes + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard:
        raise RankwatchError(f"following {nodes:,} nodes takes {needed:,} descriptors, but `ulimit -Hn` is {hard:,}")
    # Closed sockets give theirs back a little later, and libzmq aborts if it runs out.
    wanted = min(2 * needed, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return wanted
