"""Reads the senders' connections in the main loop: users take turns, and so do the connections of each."""

import select
import socket
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Set
from pathlib import Path

from rankwatch.boundary import Boundary
from rankwatch.records.inputs import Received
from rankwatch.records.wire import MAX_BATCH_BYTES
from rankwatch.sources.beacons import Beacon
from rankwatch.sources.shims import limits
from rankwatch.sources.shims.listener import Listener
from rankwatch.sources.shims.passed_beacons import PassedBeacons
from rankwatch.sources.shims.peer import Peer
from rankwatch.sources.shims.zmtp import LOOK, ProtocolError

_DRAIN_SECONDS = 0.05
_SPARE_SECONDS = 0.025  # for each whole core of budget: a quarter of a tick
_MAX_UNLINED = 512  # small batches, which take a quarter of _DRAIN_SECONDS
_NEW_DATA = select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET


class Ingest:
    def __init__(
        self,
        place: Path | socket.socket,
        cpu_budget: Callable[[], float] = lambda: 1.0,
        boundary: Boundary | None = None,
    ) -> None:
        self.busy = False  # whether the last drain showed a sender that fills its batches
        self.beacons: dict[int, Beacon] = {}  # of the senders that are connected, by pid
        self.departed: dict[int, Beacon] = {}  # and of those that have left, until the caller has cleared it
        self._passed = PassedBeacons()
        self._cpu_budget = cpu_budget
        self._listener = Listener(place, cpu_budget, boundary or Boundary())
        self._epoll = select.epoll()
        self._epoll.register(self._listener.news, _NEW_DATA)
        self._peers: dict[int, Peer] = {}  # by descriptor
        self._unproven: OrderedDict[Peer, None] = OrderedDict()  # those whose handshake may be open, the oldest first
        self._lines: OrderedDict[int, OrderedDict[Peer, None]] = OrderedDict()  # by uid: those with more to read
        self._buffered = limits.Shares()

    @property
    def problem(self) -> str | None:
        return self._listener.problem

    @property
    def rebinds(self) -> int:
        return self._listener.rebinds

    def wait(self, seconds: float, *descriptors: int) -> bool:
        """Returns True, and early, once there is something to drain, or one of the descriptors can be read."""
        if self._lines:
            return True
        poll = select.poll()
        for descriptor in (self._epoll.fileno(), *descriptors):
            poll.register(descriptor, select.POLLIN)
        return bool(poll.poll(max(seconds, 0) * 1000))

    def has_unread(self) -> bool:
        """Even from a sender that has only just connected."""
        self._listener.catch_up()
        return self.wait(0)

    def drain(self, seconds: float = _DRAIN_SECONDS, ranks: Iterable[int] = ()) -> Iterator[Received]:
        """A connection that is refused or thrown out gives one empty batch.

        Under load there is always more. So after `seconds` each pid of `ranks` gets one more turn, and each
        user a moment for their other connections, if time allows.
        """
        began, lines, self.busy = time.monotonic(), self._lines, False
        unserved = set(ranks)
        yield from self._look(set() if lines else unserved)
        for _ in range(len(self._listener.refusals)):
            yield self._listener.refusals.popleft()
        until = began + min(seconds, _DRAIN_SECONDS)
        while lines and time.monotonic() < until:
            if received := self._serve(next(iter(next(iter(lines.values()))))):
                yield received
        if lines:
            yield from self._last_turns(began + _DRAIN_SECONDS, unserved)
        if self._unproven:
            yield from self._end_slow_handshakes(began - limits.HANDSHAKE_SECONDS)

    def request_extended_probes(self, pids: Set[int]) -> None:
        for peer in self._peers.values() if pids else ():
            if peer.pid in pids and peer.parser.ready:
                peer.send(LOOK)

    def close(self) -> None:
        self._listener.close()
        self._epoll.close()
        for peer in self._peers.values():
            peer.socket.close()
            peer.beacon = None
        self.beacons.clear()
        self.departed.clear()

    def _look(self, ranks: set[int]) -> list[Received]:
        """As a rule one read empties a rank's connection. Such a turn needs no line, and takes it out of `ranks`."""
        arrivals, peers = self._listener.arrivals, self._peers
        # The news is heard before the arrivals are taken, or one that came in between would wake no one.
        events = self._epoll.poll(0, len(peers) + 1)
        for _ in range(len(arrivals)):
            peer = arrivals.popleft()
            peers[peer.socket.fileno()], self._unproven[peer] = peer, None
            try:
                self._epoll.register(peer.socket, _NEW_DATA)
            except OSError:  # the kernel's limit on watches, or on memory
                self._listener.refusals.append(Received(peer.uid, peer.pid, b""))
                self._forget(peer)
            else:
                events.append((peer.socket.fileno(), select.EPOLLIN))
        batches: list[Received] = []
        for descriptor, happened in events:
            if known := peers.get(descriptor):
                prompt = known.pid in ranks and happened == select.EPOLLIN and len(batches) < _MAX_UNLINED
                if prompt and (payload := known.take_whole()):
                    ranks.remove(known.pid)
                    known.is_rank = True
                    batches.append(Received(known.uid, known.pid, payload))
                    continue
                known.readable = True
                if happened != select.EPOLLIN:
                    known.hung_up = True
                if known.uid not in self._lines:
                    self._lines[known.uid] = OrderedDict()
                self._lines[known.uid][known] = None
        return batches

    def _last_turns(self, until: float, ranks: set[int]) -> Iterator[Received]:
        spare = dict.fromkeys(self._lines, _SPARE_SECONDS * self._cpu_budget())
        users = deque((uid, iter(list(line))) for uid, line in self._lines.items())
        while users and (began := time.monotonic()) < until:
            uid, line = users.popleft()
            for peer in line:
                # A rank that has exited keeps its turn: its last batch, which says how it ended, is behind the others.
                peer.is_rank |= peer.pid in ranks
                if (is_rank := peer.pid in ranks or (peer.is_rank and peer.hung_up)) or spare[uid] > 0:
                    ranks.discard(peer.pid)
                    if received := self._serve(peer):
                        yield received
                    spare[uid] -= 0 if is_rank else time.monotonic() - began
                    users.append((uid, line))
                    break

    def _serve(self, peer: Peer) -> Received | None:
        """One turn, after which both the peer and its user are last in line."""
        try:
            payload = peer.take(self._passed)
            if peer.beacon:
                self.beacons[peer.pid] = peer.beacon
            if len(peer.parser.unread) != peer.charged_bytes:
                self._charge(peer)
        except (EOFError, ProtocolError) as error:
            payload, peer.pending = None if isinstance(error, EOFError) else b"", False
            self._drop(peer)
        line = self._lines[peer.uid]
        if peer.pending:
            line.move_to_end(peer)
        else:
            del line[peer]
        if line:
            self._lines.move_to_end(peer.uid)
        else:
            del self._lines[peer.uid]
        if payload is None:
            return None
        if len(payload) > MAX_BATCH_BYTES // 2:
            self.busy = True
        return Received(peer.uid, peer.pid, payload)

    def _charge(self, peer: Peer) -> None:
        more = len(peer.parser.unread) - peer.charged_bytes
        if more < 0:
            self._buffered.give_back(peer.uid, -more)
        elif not self._buffered.take(peer.uid, more, limits.MAX_BUFFERED_BYTES):
            raise ProtocolError("its user has too many unfinished frames")
        peer.charged_bytes += more

    def _end_slow_handshakes(self, accepted_before: float) -> Iterator[Received]:
        while self._unproven and (peer := next(iter(self._unproven))):
            if not peer.parser.ready:
                if peer.accepted > accepted_before or peer in self._lines.get(peer.uid, ()):
                    return  # the delay may be ours
                self._drop(peer)
                yield Received(peer.uid, peer.pid, b"")
            self._unproven.pop(peer, None)

    def _drop(self, peer: Peer) -> None:
        self._epoll.unregister(peer.socket)
        self._forget(peer)

    def _forget(self, peer: Peer) -> None:
        del self._peers[peer.socket.fileno()]
        self._unproven.pop(peer, None)
        peer.socket.close()
        if peer.beacon and self.beacons.get(peer.pid) is peer.beacon:
            self.departed[peer.pid] = self.beacons.pop(peer.pid)
        peer.beacon = None
        self._buffered.give_back(peer.uid, peer.charged_bytes)
        self._listener.connections.give_back(peer.uid, 1)
