"""Divides the cores that a job holds, times its wall time, into parts that add up.

What ran on the cores is measured. The rest is free, and goes in turn to what kept the job from using it: a stop, file
I/O, a wait in MPI, other processes, start-up. What is left then is idle.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rankwatch.accounting.cost import delays_without_overlap, is_jobs_own
from rankwatch.accounting.launches import Launch
from rankwatch.accounting.spans import covered, extent
from rankwatch.records.account import Most, NodeAccount, Spent, added
from rankwatch.records.alert import Alert, FaultType, Kind

_LAUNCHER_SECONDS = 0.3  # a command that outlasts its launches by no more was only starting and ending them
_STEADY_SHARE = 0.5  # of the waiting that the busiest rank must explain, to be named for it
_FAULT_SOURCES = {
    FaultType.HANG.value: ("unseen", "imbalance", "communication", "idle", "stopped", "io"),
    FaultType.NETWORK.value: ("communication", "imbalance"),
}


@dataclass(slots=True)
class Split:
    """All amounts are core-seconds, but `seconds`, which is the wall time."""

    seconds: float
    cores: int
    spent: Spent
    parts: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # and `queued`, which no alert explains
    faults: list[tuple[Alert, float]] = field(default_factory=list)
    caused_waiting: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by the name of a part
    late_rank: int | None = None  # None if the ranks take turns
    unused: float = 0.0  # the part of `idle` on cores for which the job had no thread
    uncovered: float = 0.0  # the part of `unseen` outside the launches

    @property
    def whole(self) -> float:
        return self.seconds * self.cores

    def move(self, amount: float, sources: Iterable[str]) -> float:
        """Takes that much from those parts in turn, and returns how much there was."""
        taken = 0.0
        for source in sources:
            some = max(min(amount - taken, self.parts[source]), 0.0)
            self.parts[source], taken = self.parts[source] - some, taken + some
        return taken


def split(launches: Sequence[Launch], rests: Sequence[NodeAccount] = ()) -> Split:
    """`rests` are of all else that the job did, with at most one for each node."""
    by_host = defaultdict(list)
    for account in (account for launch in launches for account in launch.accounts):
        by_host[account.host].append(account)
    # A command that only starts ranks elsewhere holds no core where it runs, unless a scheduler has given it some.
    held = {
        one.host: one
        for one in rests
        if not launches or one.host in by_host or one.held_by == "scheduler" or one.scope != "command"
    }
    seconds = _wall_seconds(by_host, rests)
    cores = {host: _cores(by_host.get(host, []), held.get(host), seconds) for host in {**by_host, **held}}
    accounts = [account for own in by_host.values() for account in own]
    result = Split(seconds, sum(cores.values()), added(Spent, (one.spent for one in [*accounts, *held.values()])))
    in_mpi = _fill(result, launches, list(held.values()), cores)
    _divide_mpi(result, launches, in_mpi)
    for launch in launches:
        _take_out_faults(result, launch)
    threads = {host: max(max(one.threads, one.ranks) for one in own) for host, own in by_host.items()}
    threads |= {host: max(threads.get(host, 0), one.threads) for host, one in held.items() if one.threads}
    unused = sum(max(count - threads.get(host, count), 0) for host, count in cores.items()) / max(result.cores, 1)
    result.unused = min(
        unused * (result.whole - result.parts["startup"] - result.parts["stopped"]), result.parts["idle"]
    )
    return result


def _wall_seconds(launches: Mapping[str, list[NodeAccount]], rests: Sequence[NodeAccount]) -> float:
    """A script or a command says how long the job ran, so that the wait of a requeued job is not counted."""
    spans = defaultdict(list, {host: [(one.start, one.seconds) for one in own] for host, own in launches.items()})
    if whole := [one.seconds for one in rests if one.scope != "step"]:
        return max(1e-3, *whole, *map(covered, spans.values()))
    for one in rests:
        spans[one.host].append((one.start, one.seconds))
    return max([1e-3, *map(extent, spans.values())])


def _cores(launches: Sequence[NodeAccount], rest: NodeAccount | None, seconds: float) -> int:
    """Of one node. Unless a scheduler says otherwise, a command holds the cores to which it binds its ranks."""
    every = [*launches, *filter(None, [rest])]
    holders = [one for one in every if one.held_by == "scheduler"] or launches or every
    named = len({cpu for one in holders for cpu in one.cpus})
    counted = [one for one in holders if not one.cpus]
    # Launches whose cores are not known by number, and that run at the same time, have different ones.
    at_once = (
        sum(other.cores for other in counted if other.start <= one.start < other.start + other.seconds)
        for one in counted[:256]
        if one.held_by == "ranks"
    )
    running = sum(one.spent.on_core for one in every) / seconds
    return max(1, named, *(one.cores for one in counted), *at_once, int(running + 0.9))


def _fill(result: Split, launches: Sequence[Launch], rests: list[NodeAccount], cores: dict[str, int]) -> float:
    """Fills in all parts but those in MPI, and returns the sum of those."""
    spent, parts = result.spent, result.parts
    scale = min(result.whole / spent.on_core, 1.0) if spent.on_core else 1.0
    free = result.whole - scale * spent.on_core

    def claim(amount: float) -> float:
        nonlocal free
        taken = max(min(amount, free), 0.0)
        free -= taken
        return taken

    accounts = [account for launch in launches for account in launch.accounts]
    stopped = sum(one.spent.stopped * max(one.cores / one.ranks, 1.0) for one in accounts)
    parts["stopped"] = claim(stopped + sum(one.spent.stopped * one.cores for one in rests if not launches))
    parts["useful"] = scale * spent.computing
    parts["io"] = scale * (spent.formatting + spent.file_kernel + spent.mpi_file)
    startup, result.uncovered = _edges(result.seconds, launches, rests, cores)
    stuck = sum(one.stuck_in_init.seconds * result.cores for one in rests if one.stuck_in_init)
    parts["startup"] = claim(startup + stuck)
    parts["io"] += claim(spent.file_blocked + spent.mpi_file_blocked)
    in_mpi = scale * spent.mpi + claim(spent.mpi_asleep)
    parts["unseen"] = claim(spent.unseen + result.uncovered)
    # Threads that outnumber the cores queue behind each other, and leave no core free by it.
    crowding = max(
        (max(one.threads, one.ranks) / one.cores for one in [*accounts, *rests] if one.cores),
        default=1,
    )
    parts["queued"] = claim(spent.queued / max(crowding, 1.0))
    blind = not launches and all(one.started_through or not one.threads for one in rests)
    parts["unseen"] += claim(free if blind else 0.0)
    parts["idle"] = scale * spent.spinning + free
    return in_mpi


def _edges(
    seconds: float, launches: Sequence[Launch], rests: list[NodeAccount], cores: dict[str, int]
) -> tuple[float, float]:
    """The core time of start-up and ending, and that outside the launches on nodes where nothing else is watched."""
    startup, uncovered, spans = 0.0, 0.0, defaultdict(list)
    for launch in launches:
        longest = max(one.seconds for one in launch.accounts)
        for one in launch.accounts:
            startup += (one.startup_seconds + longest - one.seconds) * one.cores
            spans[one.host].append((one.start, longest))
    # A scheduler's job is watched on all of its nodes, and the command of `run` only on its own.
    watched = {host for one in rests if one.threads for host in ([one.host] if one.scope == "command" else cores)}
    for host, count in cores.items() if launches else ():
        outside = max(seconds - covered(spans[host]), 0.0)
        if spans[host] and (outside <= _LAUNCHER_SECONDS or (len(launches) == 1 and not rests)):
            startup += outside * count
        elif host not in watched:
            uncovered += outside * count
    return startup, uncovered


def _divide_mpi(result: Split, launches: Sequence[Launch], in_mpi: float) -> None:
    """Ranks wait at least as long as they have less to do than the busiest, and longer if they take turns."""
    waiting, napping, worst = 0.0, 0.0, -1.0
    fitted = in_mpi / max(result.spent.mpi + result.spent.mpi_asleep, 1e-9)
    for accounts in (launch.accounts for launch in launches):
        ranks = sum(one.ranks for one in accounts)
        own = sum(one.spent.mpi + one.spent.mpi_asleep for one in accounts)
        # The time in MPI that ranks spent stopped or queued has been booked as that.
        wall = ranks * max(one.seconds - one.startup_seconds for one in accounts) - sum(
            one.busy_seconds for one in accounts
        )
        kept = min(own / max(wall - sum(one.spent.unseen for one in accounts), 1e-9), 1.0)
        busiest = max((one.most_busy for one in accounts), key=lambda most: most.amount)
        steady = min(kept * _excess(ranks, [busiest], sum(one.busy_seconds for one in accounts)), own)
        found = sum(one.waits.waiting for one in accounts) / max(sum(one.waits.in_mpi for one in accounts), 1.0)
        waits = max(steady, found * own)
        if waits > worst:
            worst, result.late_rank = waits, busiest.rank if steady >= _STEADY_SHARE * waits else None
        waiting, left = waiting + fitted * waits, waits
        # A rank that sleeps between its polls, while no other is late, is not communicating.
        napping += fitted * min(sum(one.napped_seconds for one in accounts), own) * (1 - waits / max(own, 1e-9))
        for name, mosts, total in (
            ("stopped", [one.most_stopped for one in accounts], sum(one.spent.stopped for one in accounts)),
            ("io", [one.most_io for one in accounts], sum(one.spent.io for one in accounts)),
            ("idle", [one.most_asleep for one in accounts], sum(one.spent.asleep for one in accounts)),
        ):
            caused = min(_excess(ranks, mosts, total), left)
            result.caused_waiting[name] += fitted * caused
            left -= caused
    result.parts["imbalance"], result.parts["communication"] = min(waiting, in_mpi), max(in_mpi - waiting, 0.0)
    result.parts["idle"] += result.move(napping, ["communication"])


def _excess(ranks: int, mosts: Sequence[Most], total: float) -> float:
    """What the other ranks lack of the greatest amount."""
    return max(ranks * max(most.amount for most in mosts) - total, 0.0)


def _take_out_faults(result: Split, launch: Launch) -> None:
    """A fault's cost is taken out of the parts that it has inflated: its victims' time, and the others' waiting."""
    faults = [alert for alert in launch.alerts if not is_jobs_own(alert)]
    cores = min(sum(one.cores for one in launch.accounts), result.cores)
    delay_by_id, idle_share = delays_without_overlap(faults), result.parts["idle"] / result.whole
    for fault in faults:
        cost = cores * (delay := delay_by_id[fault.id])
        if fault.type in _FAULT_SOURCES:
            taken = result.move(cost, _FAULT_SOURCES[fault.type])
        else:
            crowded = bool(fault.evidence and fault.evidence.finding == Kind.CROWDED)
            if fault.type == FaultType.SLOW:
                taken = result.move(min(max(fault.lost_seconds, delay * len(fault.ranks)), cost), ["useful"])
            else:
                taken = result.move(min(fault.lost_seconds, cost), ["queued"])
            taken += result.move(min(result.spent.spinning * crowded, cost - taken), ["idle"])
            taken += result.move(min(cost * idle_share, cost - taken), ["idle"])
            taken += result.move(cost - taken, ["imbalance", "communication"])
        taken += result.move(cost - taken, ["useful"])
        result.faults.append((fault, taken))
    waiting, caused = result.parts["imbalance"], sum(result.caused_waiting.values())
    for name in result.caused_waiting if caused > waiting else ():
        result.caused_waiting[name] *= waiting / caused
