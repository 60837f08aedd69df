"""All that a rule may read of a job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rankwatch.accounting.calls import Calls
from rankwatch.records.account import NodeAccount, Spent, added
from rankwatch.records.functions import LibraryCall, TopFunction
from rankwatch.records.job_summary import FileIo, JobSummary, Use
from rankwatch.records.launch_setting import LaunchSetting
from rankwatch.records.processes import Work
from rankwatch.records.profile import CallTotal
from rankwatch.records.trends import Growing

_MAX_SECONDS_A_PAGE_FAULT = 5e-6


@dataclass(frozen=True)
class Measurements:
    summary: JobSummary
    nodes: Sequence[NodeAccount]  # of its largest launch, or else of its command
    accounts: Sequence[NodeAccount]  # of all its launches, and of the rest of its command
    unoptimised: Sequence[TopFunction] = ()
    pickling_lines: Sequence[TopFunction] = ()  # that call a lower-case method of mpi4py
    socket_share: float = 0.0  # of the samples in MPI, those in its TCP transport or in calls on sockets

    @property
    def setting(self) -> LaunchSetting:
        return self.nodes[0].setting

    @cached_property
    def work(self) -> Work:
        return added(Work, (one.work for one in self.accounts))

    @cached_property
    def spent(self) -> Spent:
        return added(Spent, (one.spent for one in self.accounts))

    @cached_property
    def losses(self) -> dict[str, float]:
        """Core-seconds by part, with the waiting that each caused."""
        return {part.name: self.summary.loss_of(part) for part in self.summary.parts}

    @property
    def busy_seconds(self) -> tuple[float, float]:
        """Outside MPI: of the busiest rank, and the mean of the others."""
        most = max(one.most_busy.amount for one in self.nodes)
        return most, (sum(one.busy_seconds for one in self.nodes) - most) / max(self.ranks - 1, 1)

    @property
    def late_rank(self) -> int | None:
        """The one for whose work the others wait long, unless that is mostly its garbage collection."""
        collecting, part = self.sampled_seconds(self.activity("garbage_collection")), self.part("imbalance")
        return part.rank if part.large and collecting * (self.ranks - 1) < 0.5 * self.losses["imbalance"] else None

    @property
    def page_fault_seconds(self) -> float:
        kernel = max(self.work.system_seconds - self.spent.file_kernel, 0.0)
        return min(kernel, self.work.page_faults * _MAX_SECONDS_A_PAGE_FAULT)

    @property
    def ranks(self) -> int:
        return max(self.summary.ranks, 1)

    @property
    def io(self) -> FileIo:
        assert self.summary.io
        return self.summary.io

    @property
    def io_ranks(self) -> int:
        """How many ranks did most of the I/O."""
        return sum(last - first + 1 for first, last in self.io.ranks) or 1

    def part(self, name: str) -> Use:
        absent = Use(name="unseen", core_seconds=0.0, share=0.0, what="")
        return next((part for part in self.summary.parts if part.name == name), absent)

    def share(self, core_seconds: float) -> float:
        """By how much the run is shorter without them. Faults, and cores without a thread, are not the job's pace."""
        summary = self.summary
        others = summary.core_seconds_of("fault") + summary.core_seconds_of("unseen")
        unused = summary.cores.unused_core_seconds if summary.cores else 0.0
        return min(max(core_seconds / max(summary.core_seconds - others - unused, 1e-9), 0.0), 1.0)

    def loss(self, *parts: str) -> float:
        """As a share of the run."""
        return self.share(sum(self.losses.get(name, 0.0) for name in parts))

    def gain_without_computing(self, seconds: float) -> float:
        """If the threads computed that much less. Waiting for uneven work shrinks with the work."""
        return min(max(seconds, 0.0) / max(self.spent.computing, 1e-9), 1.0) * self.loss("useful", "imbalance")

    def runs(self, library: str) -> bool:
        """Whether samples found it in a file whose name holds that."""
        if not (functions := self.summary.functions):
            return False
        files = [*(one.library for one in functions.top), *(one.library for one in functions.calls)]
        return any(library in file for file in files)

    def sampled_seconds(self, share: float) -> float:
        """Samples are taken outside the kernel only."""
        return share * max(self.work.cpu_seconds - self.work.system_seconds, 0.0)

    def activity(self, name: str) -> float:
        """Its share of the samples."""
        return self.summary.functions.activities.get(name, 0.0) if self.summary.functions else 0.0

    def library_calls(self, activity: str) -> list[LibraryCall]:
        functions = self.summary.functions
        return [call for call in functions.calls if call.activity == activity] if functions else []

    def called_from(self, activity: str) -> str:
        """Ends a sentence with the user's code that has most of that activity, if one place has much of it."""
        call = next(iter(self.library_calls(activity)), None)
        if not (call and call.caller and call.share >= 0.25 * self.activity(activity)):
            return ""
        return f", most of all from {call.caller} ({call.line or call.caller_library})"

    def total(self, calls: Calls, max_bytes: float = math.inf) -> CallTotal:
        """Of those that move no more than so many bytes on average."""
        own = [one for name, one in self.summary.calls.items() if calls.has(name)]
        own = [one for one in own if (one.bytes or 0) / max(one.count, 1) <= max_bytes]
        return CallTotal(
            sum(one.count for one in own), sum(one.seconds for one in own), sum(one.bytes or 0 for one in own)
        )

    def share_of_mpi(self, total: CallTotal) -> float:
        return total.seconds / max(self.total(Calls.COMMUNICATING).seconds, total.seconds, 1e-9)

    def place_of(self, calls: Calls) -> str:
        """Ends a sentence with the costliest place of such a call, if one is known."""
        own = (one for one in self.summary.regions if one.in_mpi and calls.has(one.key.split()[1]))
        return next((f", most of all in {one.place}" for one in own), "")

    def growing(self, what: str) -> Growing | None:
        return next((one for one in self.summary.growing if one.what == what), None)
