"""Who waits for whom, and which ranks can never go on.

A need is *certain* only if the counts prove that the awaited message or rank has not come, so that a slow transfer is
never taken for a missing one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from rankwatch.hangs.matching import Unmatched, unmatched
from rankwatch.records.summary import Activity, Stand
from rankwatch.records.traffic import ANYONE, WORLD, Action, Collective, Operation, Traffic

LEFT = (Activity.FINALIZING, Activity.FINALIZED, Activity.DIED)


@dataclass(frozen=True, slots=True)
class Need:
    """What one operation of a rank still lacks."""

    operation: Operation
    peers: frozenset[int]  # the sets of collectives are shared, so that a thousand ranks cost no million edges
    certain: bool = False
    any_peer: bool = False  # one of them is enough
    offered: Operation | None = None  # the send that its peer made instead, with another tag or communicator
    clash: int | None = None  # a rank that called another collective in this one's place


class WaitGraph:
    def __init__(self, stands: Mapping[int, Stand], size: int) -> None:
        self._stands, self._size = stands, size
        self._traffic = {rank: stand.traffic for rank, stand in stands.items() if stand.traffic}
        self._members: dict[int, list[int]] = defaultdict(list)
        for rank, traffic in self._traffic.items():
            for communicator in traffic.communicators:
                self._members[communicator].append(rank)
        self._behind, self._callers, self._all_of = cache(self._find_behind), cache(self._find_callers), cache(self._of)
        self.needs = {
            rank: list(self._needs_of(rank, traffic))
            for rank, traffic in self._traffic.items()
            if stands[rank].activity in (Activity.WAITING, Activity.POLLING)
        }
        self.doomed = self._find_doomed()

    def awaited(self) -> set[int]:
        groups = {need.peers for needs in self.needs.values() for need in needs}
        return set().union(*groups)

    def collective_of(self, rank: int, operation: Operation) -> Collective | None:
        communicator = self._traffic[rank].communicators.get(operation.communicator)
        return communicator.numbered(operation.tag) if communicator else None

    def is_counted(self, rank: int) -> bool:
        return rank in self._traffic and self._traffic[rank].counted

    def _needs_of(self, rank: int, traffic: Traffic) -> Iterator[Need]:
        by_peer: dict[tuple[bool, int], list[Operation]] = defaultdict(list)
        for operation in traffic.operations:
            if operation.action is Action.UNKNOWN:
                yield Need(operation, frozenset())
            elif operation.action is Action.COLLECTIVE:
                yield self._collective(rank, operation)
            elif operation.peer == ANYONE:
                yield self._from_anyone(rank, operation)
            else:
                by_peer[operation.action is Action.SEND, operation.peer].append(operation)
        for (sending, peer), operations in by_peer.items():
            yield from self._sends(rank, peer, operations) if sending else self._receives(rank, peer, operations)

    def _unmatched(self, sender: int, receiver: int) -> Unmatched | None:
        if not (self.is_counted(sender) and self.is_counted(receiver)):
            return None
        return unmatched(sender, self._traffic[sender], receiver, self._traffic[receiver])

    def _receives(self, rank: int, peer: int, operations: list[Operation]) -> Iterator[Need]:
        peers, found = frozenset([peer]), self._unmatched(peer, rank)
        if not found or not found.receives:
            died = peer in self._stands and self._stands[peer].activity is Activity.DIED
            yield Need(operations[-1], peers, certain=died)
            return
        for operation in operations:
            yield Need(operation, peers, operation in found.receives, offered=found.sends[0] if found.sends else None)

    def _sends(self, rank: int, peer: int, operations: list[Operation]) -> Iterator[Need]:
        found = self._unmatched(rank, peer)
        return (Need(one, frozenset([peer]), bool(found and one in found.sends)) for one in operations)

    def _from_anyone(self, rank: int, operation: Operation) -> Need:
        members, traffic = self._all_of(operation.communicator), self._traffic[rank]
        whole = len(self._traffic) >= self._size and all(one.counted for one in self._traffic.values())
        sent = sum(one.channels[rank].sent for one in self._traffic.values() if rank in one.channels) if whole else 0
        posted = traffic.received_from_anyone + sum(channel.received for channel in traffic.channels.values())
        more = (posted + (operation.action is Action.PROBE) - sent) % 2**32
        return Need(operation, members, certain=whole and more == 1, any_peer=True)

    def _collective(self, rank: int, operation: Operation) -> Need:
        key, own = (operation.communicator, operation.tag), self.collective_of(rank, operation)
        clash = next((other for call, other in self._callers(*key).items() if own and call != own), None)
        behind = self._behind(*key)
        return Need(operation, behind, certain=self.is_counted(rank) and bool(behind or clash is not None), clash=clash)

    def _of(self, communicator: int) -> frozenset[int]:
        members = self._members[communicator]
        if communicator == WORLD and members:  # which has no spawned rank
            size = self._traffic[members[0]].communicators[WORLD].size
            return frozenset(rank for rank in self._stands if rank < size)
        return frozenset(members)

    def _find_behind(self, communicator: int, number: int) -> frozenset[int]:
        """The members that may not have begun that collective. A rank that has finished has, unless it shows."""

        def is_behind(rank: int) -> bool:
            known = self._traffic[rank].communicators.get(communicator) if self.is_counted(rank) else None
            return known.collectives < number if known else self._stands[rank].activity not in LEFT[:2]

        return frozenset(filter(is_behind, self._all_of(communicator)))

    def _find_callers(self, communicator: int, number: int) -> dict[Collective, int]:
        """For each call that was made as that collective, a rank that made it."""
        operation = Operation(Action.COLLECTIVE, ANYONE, number, communicator)
        counted = (rank for rank in reversed(self._members[communicator]) if self.is_counted(rank))
        return {call: rank for rank in counted if (call := self.collective_of(rank, operation))}

    def _find_doomed(self) -> set[int]:
        """The greatest set of ranks that each need one of the set, or one that has left. A poller may give up."""
        left = {rank for rank, stand in self._stands.items() if stand.activity in LEFT}
        doomed = {
            rank
            for rank in self.needs
            if self._stands[rank].activity is Activity.WAITING and self._traffic[rank].alone and self.is_counted(rank)
        }
        dependants: dict[int, set[frozenset[int]]] = defaultdict(set)
        waiters: dict[frozenset[int], list[int]] = defaultdict(list)
        for rank in doomed:
            for need in self.needs[rank]:
                waiters[need.peers].append(rank)
        hopeless = {peers: len(peers & doomed) + len(peers & left) for peers in waiters}
        for peers in waiters:
            for peer in peers:
                dependants[peer].add(peers)
        unchecked = set(doomed)
        while unchecked:
            if (rank := unchecked.pop()) in doomed and not self._is_doomed(rank, hopeless):
                doomed.remove(rank)
                for peers in dependants[rank]:
                    hopeless[peers] -= 1
                    if hopeless[peers] in (0, len(peers) - 1):
                        unchecked.update(waiters[peers])
        return doomed

    def _is_doomed(self, rank: int, hopeless: Mapping[frozenset[int], int]) -> bool:
        def lost(need: Need) -> bool:
            enough = len(need.peers) if need.any_peer else 1
            return need.certain and (need.clash is not None or hopeless[need.peers] >= enough)

        needs, traffic = self.needs[rank], self._traffic[rank]
        if traffic.awaits_any:
            return len(needs) == len(traffic.operations) > 0 and all(map(lost, needs))
        # A short send completes without its receive, so sends prove nothing while something else may hold the call.
        others = [need for need in needs if need.operation.action is not Action.SEND]
        return any(map(lost, others)) if others else bool(needs) and all(map(lost, needs))
