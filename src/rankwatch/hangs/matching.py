"""Which messages between two ranks have no partner.

Each side has counted what it posted, and summed a hash of each tag and communicator. What has been matched cancels
out. If the rest is exactly the hashes of some pending operations, then those are the unmatched ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

from rankwatch.records.traffic import ANY_TAG, Action, Channel, Operation, Traffic, envelope_hash, envelope_of

_NO_CHANNEL = Channel()
_MAX_CHOICES = 4  # operations on each side, of which every subset is tried


@dataclass(frozen=True, slots=True)
class Unmatched:
    receives: tuple[Operation, ...]
    sends: tuple[Operation, ...]


def unmatched(sender: int, sending: Traffic, receiver: int, receiving: Traffic) -> Unmatched | None:
    """None if the counts cannot be explained, as when a receive was posted long ago and is not awaited now."""
    sent, received = sending.channels.get(receiver, _NO_CHANNEL), receiving.channels.get(sender, _NO_CHANNEL)
    receives = [one for one in receiving.operations if one.peer == sender and one.action is not Action.SEND]
    sends = [one for one in sending.operations if one.peer == receiver and one.action is Action.SEND]
    probes = [one for one in receives if one.action is Action.PROBE]  # which post nothing
    more = (received.received + len(probes) - sent.sent + 2**31) % 2**32 - 2**31
    difference = received.received_sum + _sum(probes) - sent.sent_sum
    to_anyone = receiving.received_from_anyone > 0  # such a receive may have taken any send, and is in no channel
    if received.any_tags or any(one.tag == ANY_TAG for one in probes):
        return Unmatched(
            tuple(receives[-1:]) if more > 0 else (), tuple(sends[-1:]) if more < 0 and not to_anyone else ()
        )
    for some_receives, some_sends in product(_subsets(receives), _subsets(sends)):
        # The rest would be short sends, which returned without a receive: one of any kind, or several like the last.
        earlier = len(some_receives) - len(some_sends) - more
        rest = (_sum(some_receives) - _sum(some_sends) - difference) % 2**64
        envelope = envelope_of(rest) if earlier == 1 else sent.last_sent
        if earlier < 0 or rest != earlier * envelope_hash(envelope) % 2**64:
            continue
        if earlier and envelope >> 32 not in sending.communicators:
            continue
        offered = some_sends + (Operation(Action.SEND, receiver, envelope % 2**32, envelope >> 32),) * (earlier > 0)
        if {one.envelope for one in some_receives}.isdisjoint(one.envelope for one in offered):
            return Unmatched(some_receives, () if to_anyone else offered)
    return None


def _sum(operations: list[Operation] | tuple[Operation, ...]) -> int:
    return sum(envelope_hash(one.envelope) for one in operations)


def _subsets(operations: list[Operation]) -> Iterator[tuple[Operation, ...]]:
    if len(operations) > _MAX_CHOICES:
        return iter([(), tuple(operations)])
    return (some for count in range(len(operations) + 1) for some in combinations(operations, count))
