"""Reads the network's counters twice a second, while a job spans nodes."""

import time
from collections import Counter, defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Machine, Network
from rankwatch.records.node_summary import Links, NodeRequest
from rankwatch.sources.hardware.machine import MachineReader
from rankwatch.sources.network.connections import Connection, connections
from rankwatch.sources.network.handshakes import Handshakes
from rankwatch.sources.network.infiniband import full_counters, new_errors, read_errors
from rankwatch.sources.sensor import Sensor

_EVERY_NS = 500_000_000
_KEPT_READINGS = 6  # so that the counts are of the last three seconds
_MAX_LOSSY_PEERS = 8

_Counts = tuple[int, dict[int, Connection], dict[Path, int]]


class NetworkSensor(Sensor):
    def __init__(self, sys: Path = Path("/sys")) -> None:
        self._sys = sys
        self._handshakes = Handshakes()
        self._machine = MachineReader()
        self._counts: deque[_Counts] = deque(maxlen=_KEPT_READINGS + 1)
        self._reader = ThreadPoolExecutor(1, "network")  # an InfiniBand counter is a question to the card's firmware
        self._reading: Future[tuple[_Counts, Machine]] | None = None
        self._asked_ns = 0

    def handle_request(self, request: NodeRequest) -> None:
        self._handshakes.handle_request(request, time.monotonic_ns())

    def poll(self, now_ns: int, wanted: Requests) -> list[Network]:
        if not wanted.network_uids:
            self.close()
            return []
        self._handshakes.step(now_ns)
        if not self._reading and now_ns - self._asked_ns >= _EVERY_NS:
            self._asked_ns, self._reading = now_ns, self._reader.submit(self._read, wanted.network_uids, self._machine)
        if not (self._reading and self._reading.done()):
            return []
        reading, self._reading = self._reading, None
        counts, machine = reading.result()
        self._counts.append(counts)
        return [Network(now_ns, {uid: self._links(uid) for uid in wanted.network_uids}, machine)]

    def close(self) -> None:
        self._handshakes.close()
        self._counts.clear()
        self._reading, self._machine = None, MachineReader()

    def _read(self, uids: frozenset[int], machine: MachineReader) -> tuple[_Counts, Machine]:
        theirs: dict[int, Connection] = {}
        with suppress(OSError):
            theirs = {one.cookie: one for one in connections() if one.uid in uids}
        now_ns = time.monotonic_ns()
        return (now_ns, theirs, read_errors(self._sys)), machine.read(now_ns)

    def _links(self, uid: int) -> Links:
        (start_ns, before, _), (end_ns, now, errors) = self._counts[0], self._counts[-1]
        by_address: Counter[str] = Counter()
        by_peer: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        for cookie, one in now.items():
            if one.uid == uid:
                segments, retransmits = (old.segments, old.retransmits) if (old := before.get(cookie)) else (0, 0)
                by_address[one.address] += (sent := (one.segments - segments) % 2**32)
                # It wraps, and also falls when a retransmit turns out to have been needless.
                by_peer[one.peer][0] += max((one.retransmits - retransmits + 2**31) % 2**32 - 2**31, 0)
                by_peer[one.peer][1] += sent
        lossy = sorted(by_peer, key=lambda peer: -by_peer[peer][0])[:_MAX_LOSSY_PEERS]
        return Links(
            address=max(by_address, key=by_address.__getitem__, default=None),
            port=self._handshakes.listen() if by_address else 0,
            segments_a_second=round(by_address.total() / max((end_ns - start_ns) * 1e-9, 0.1)),
            retransmits={peer: (by_peer[peer][0], by_peer[peer][1]) for peer in lossy if by_peer[peer][0]},
            round_trip_seconds=self._handshakes.round_trips(),
            infiniband_errors=sum(new_errors(old, new) for (*_, old), (*_, new) in pairwise(self._counts)),
            infiniband_full_counters=full_counters(errors),
        )
