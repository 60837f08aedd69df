"""MPI's rules of matching, played out in Python until no rank can go on. It gives the stands that the shim would."""

from collections import defaultdict
from dataclasses import dataclass, field

from rankwatch.records.alert import Region
from rankwatch.records.summary import Activity, Stand
from rankwatch.records.traffic import (
    ANY_TAG,
    ANYONE,
    WORLD,
    Action,
    Channel,
    Collective,
    Communicator,
    Operation,
    Traffic,
    envelope_hash,
)


def send(peer, tag=0, eager=False):
    return "MPI_Send", [(Operation(Action.SEND, peer, tag, WORLD), eager)]


def receive(peer, tag=0):
    return "MPI_Recv", [(Operation(Action.RECEIVE, peer, tag, WORLD), False)]


def together(*calls):
    return "MPI_Waitall", [operation for _, operations in calls for operation in operations]


def collective(name="MPI_Allreduce"):
    return name, None


WORK = "work", []  # which never ends


@dataclass
class _Rank:
    program: list
    at: int = -1
    open: list = field(default_factory=list)  # what its call still lacks
    operations: tuple = ()
    collectives: list = field(default_factory=list)
    from_anyone: int = 0
    channels: dict = field(default_factory=lambda: defaultdict(lambda: [0, 0, False, 0, 0, 0]))


def play(programs, steps=10**9):
    """Gives the stands, and whether all ended. After `steps` transfers the network stalls."""
    ranks, sends, receives = [_Rank(program) for program in programs], [], []

    def post(number, rank, operation, eager):
        entry, hashed = (number, operation, object()), envelope_hash(operation.envelope)
        if operation.action is Action.SEND:
            channel = rank.channels[operation.peer]
            channel[0], channel[3], channel[5] = channel[0] + 1, (channel[3] + hashed) % 2**64, operation.envelope
        elif operation.peer == ANYONE:
            rank.from_anyone += 1
        else:
            channel = rank.channels[operation.peer]
            channel[1], channel[4] = channel[1] + 1, (channel[4] + hashed) % 2**64
            channel[2] |= operation.tag == ANY_TAG
        (sends if operation.action is Action.SEND else receives).append(entry)
        rank.open += [] if eager else [entry]

    def advance(number, rank):
        while not rank.open and rank.at < len(rank.program):
            rank.at += 1
            name, operations = rank.program[rank.at] if rank.at < len(rank.program) else ("", [])
            rank.operations = tuple(operation for operation, _ in operations or ())
            if operations is None:
                rank.collectives.append(Collective(name, None))
                rank.operations = (Operation(Action.COLLECTIVE, ANYONE, len(rank.collectives), WORLD),)
            rank.open = [name] if operations is None or name == "work" else []
            for operation, eager in operations or ():
                post(number, rank, operation, eager)

    def transfer():
        for wanted in receives:
            for sent in sends:
                if (
                    sent[1].peer == wanted[0]
                    and wanted[1].peer in (ANYONE, sent[0])
                    and wanted[1].tag in (ANY_TAG, sent[1].tag)
                ):
                    receives.remove(wanted)
                    sends.remove(sent)
                    for entry in (wanted, sent):
                        ranks[entry[0]].open = [one for one in ranks[entry[0]].open if one != entry]
                    return True
        if all(
            rank.open == ranks[0].open and rank.open in ([one.call] for one in rank.collectives[-1:]) for rank in ranks
        ):
            for rank in ranks:
                rank.open = []
            return True
        return False

    while True:
        for number, rank in enumerate(ranks):
            advance(number, rank)
        if (steps := steps - 1) < 0 or not transfer():
            stands = {number: _stand(number, rank, len(ranks)) for number, rank in enumerate(ranks)}
            return stands, all(rank.at == len(rank.program) for rank in ranks)


def _stand(number, rank, size):
    call = rank.program[rank.at][0] if rank.at < len(rank.program) else "MPI_Finalize"
    activity = {"MPI_Finalize": Activity.FINALIZING, "work": Activity.AWAY}.get(call, Activity.WAITING)
    world = Communicator(size, len(rank.collectives), tuple(rank.collectives[-8:]))
    channels = {peer: Channel(*counts) for peer, counts in rank.channels.items()}
    traffic = Traffic(True, True, False, rank.operations, rank.from_anyone, channels, {WORLD: world})
    return Stand(number, 100 + number, activity, Region("in", call, "solver", rank.at, None, [number]), traffic)
