"""What `run` says when its job has ended."""

from collections.abc import Iterator, Sequence

from rankwatch.fingerprint.model import CodeModel
from rankwatch.fingerprint.policy import fingerprint
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd
from rankwatch.records.ranks import some_ranks
from rankwatch.records.text import counted, describe_end, printable
from rankwatch.report.symbols import last_positions, told

_LISTED_FAULTS = _LISTED_HOSTS = 10


def summary(faults: list[Alert], ends: list[JobEnd], codes: CodeModel, named_hosts: Sequence[str]) -> list[str]:
    if not ends:
        return [
            "nothing was watched: the shim needs a rank that is linked dynamically to Open MPI or MPICH, "
            "and RANKWATCH_DISABLE unset"
        ]
    lines = []
    for end in ends:
        lines += [f"watched {describe_end(fingerprint(end, codes))}", *notes_on(end, named_hosts)]
    if not faults:
        partly = any(end.unheard_ranks for end in ends)
        cut_short = not all(end.finalized for end in ends)
        return [*lines, "no faults" + " on the nodes that were watched" * partly + " until it was ended" * cut_short]
    lost = sum(fault.lost_seconds for fault in faults)
    worst = sorted(faults, key=lambda fault: -fault.lost_seconds)[:_LISTED_FAULTS]
    lines.append(f"{counted(len(faults), 'fault')}, {lost:.2f} s lost{'; the worst' if faults[len(worst) :] else ''}:")
    return lines + [line for fault in faults if fault in worst for line in told(fault, "  ")]


def notes_on(end: JobEnd, named_hosts: Sequence[str] = ()) -> Iterator[str]:
    if end.unheard_ranks:
        heard = {host.partition(".")[0] for host in end.hosts}
        hosts = end.unheard_hosts or [host for host in named_hosts if host.partition(".")[0] not in heard]
        ranks = some_ranks(rank for first, last in end.unheard_ranks for rank in range(first, last + 1))
        where = ", ".join(hosts[:_LISTED_HOSTS]) + (" and more" if hosts[_LISTED_HOSTS:] else "") or "other nodes"
        yield printable(
            f"not watched: {ranks} on {where}; a node needs rankwatch at the same path, and must reach this one"
        )
    if end.positions:
        yield f"at its end: {last_positions(end)}"
