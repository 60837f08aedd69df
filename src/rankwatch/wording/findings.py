"""The words for each kind of finding, each reason, each measurement, and each job that was not watched."""

from typing import NamedTuple

from rankwatch.records.alert import Kind, Reason


class Phrases(NamedTuple):
    lost_to: str  # ends "rank 1 lost 2 s to", unless there is a culprit
    seen: str  # a template; see `explanation.explain` for its fields
    advice: str | None  # None if it depends on the cause


_PHRASES: dict[str | None, Phrases] = {
    Kind.TAKEN: Phrases("an unidentified task", "{who} spent {share} of its time waiting for {core}{most}", None),
    Kind.CROWDED: Phrases(
        "crowding by its own threads or ranks",
        "{who} spent {share} of its time waiting for {core}{most}",
        "Give each rank and thread a core of its own (srun --cpus-per-task, mpirun --map-by slot:PE=N), or start "
        "fewer (OMP_NUM_THREADS).",
    ),
    Kind.THROTTLED: Phrases(
        "the job's CPU quota",
        "{who} spent {share} of its time waiting for its cgroup's next period{most}",
        "Raise the CPU quota of the job's cgroup, or start fewer ranks and threads.",
    ),
    Kind.STALLED: Phrases(
        "waiting for a disk",
        "{who} spent {share} of its time waiting for a disk or swap{most}",
        "Unless this is a checkpoint, check the file system, and whether the job fits in memory.",
    ),
    Kind.SLOW: Phrases(
        "running slowly",
        "{who} kept {core}, but lost {share} of its time by computing slower{most}",
        "Unless its share of the work has grown, check the core's clock and temperature, and its cache neighbours.",
    ),
    Kind.OWN_WORK: Phrases(
        "its own computation, which has grown",
        "{who} lost {share} of its time by computing for longer than before{most}, while {core} kept its speed",
        "Look in that code for more work than the other ranks have, or for denormal numbers.",
    ),
    Kind.STUCK: Phrases(
        "a hang",
        "The other ranks waited for {positions}",
        "Unless this is a long serial stretch, take its stack with a debugger.",
    ),
    Kind.DEADLOCK: Phrases(
        "a hang inside MPI",
        "Every rank waited: {positions}",
        "Unless this is a long collective write or a slow transfer, look for a call that has no partner.",
    ),
    Kind.LONG_TASK: Phrases(
        "one long task",
        "The other ranks waited for {positions}",
        "If that is too long, share that work among the ranks.",
    ),
    Kind.LONG_CALL: Phrases(
        "one long MPI call",
        "For a while no call returned: {positions}",
        "If that is too long, look at how much those calls move, and at the network or the file system.",
    ),
    Kind.STRAGGLER: Phrases(
        "computing for longer than the other nodes, which wait",
        "The other nodes waited for it for {share} of the time{most}",
        "Compare its share of the work with theirs. If it has no more, try the job without that node.",
    ),
    Kind.SLOW_LINK: Phrases(
        "slow transfers",
        "Every rank waited for transfers, for {share} of the time",
        "Check that link's cable, port, speed and error counters, and what else is using it.",
    ),
}
LOST_TO: dict[str, str] = {
    Reason.SHARED_CORE: "a neighbour on its core's other hardware thread",
    Reason.CLOCK: "a slow clock",
    Reason.MEMORY: "a neighbour on the memory bus",
    Reason.INTERRUPTS: "interrupts",
    Reason.STEAL_TIME: "a hypervisor that takes time from its core",
    Reason.DISK_TRAFFIC: "the interrupts of a busy disk",
    Reason.PAGING: "page faults",
    Reason.CYCLE: "ranks that wait for each other",
    Reason.WRONG_TAG: "a message that matches no receive",
    Reason.MISMATCHED_COLLECTIVES: "collectives that do not match",
    Reason.FINALIZED: "leaving MPI early",
    Reason.DIED: "dying",
    Reason.SILENT_NODE: "a node that has gone silent",
    Reason.CAME_BACK: "one long step, from which it came back",
}
ADVICE: dict[str, str] = {
    Reason.SHARED_CORE: "Move what runs on the sibling thread, and give jobs whole cores. In a virtual machine, the "
    "neighbour is on the host.",
    Reason.CLOCK: "Check the node's cooling, power limit and frequency governor. Wide vectors and `srun --cpu-freq` "
    "lower the clock of a healthy node too.",
    Reason.MEMORY: "Look for another program that streams through memory, and move it to another socket or node.",
    Reason.INTERRUPTS: "See /proc/interrupts, and steer them to cores that jobs do not get. If they are not there, "
    "suspect the firmware, a hypervisor or a timer signal in the job.",
    Reason.STEAL_TIME: "Give this virtual machine cores of its own on its host, or move it to a less busy host.",
    Reason.DISK_TRAFFIC: "If the job itself reads or writes that much, this is a cost of its files. Otherwise "
    "find what does, or steer the disk's interrupts to cores that jobs do not get.",
    Reason.PAGING: "Check that the job fits in memory, that huge pages are on, and that nothing reclaims its pages.",
    Reason.CYCLE: "Put these calls in the same order on all ranks, or use MPI_Sendrecv or non-blocking calls.",
    Reason.WRONG_TAG: "Give the send and the receive the same tag and communicator.",
    Reason.MISMATCHED_COLLECTIVES: "Look for a branch on the rank: all must call the same collectives in one order.",
    Reason.FINALIZED: "Look in that rank's output for an error. After one, a rank should call MPI_Abort; in Python, "
    "start with `python -m mpi4py`.",
    Reason.DIED: "Look in that rank's output, and in the node's log for the OOM killer. `srun --kill-on-bad-exit` "
    "ends such a job.",
    Reason.SILENT_NODE: "Check whether that node is up and can be reached.",
}
WHY_UNWATCHED = {
    "switched_off": "the site had switched rankwatch off",
    "partition": "the site does not watch its partition",
    "account": "the site does not watch its account",
    "opted_out": "its owner opted out",
    "no_shim": "the shim is not installed there, or does not load",
    "container": "it ran in a container that was not given the shim",
    "no_events": "it ran no MPI program dynamically linked to glibc outside a container, or the daemon was down",
    "no_tasks": "it started no task there",
}
MEASURED = {
    "slowdown": "its computation takes {:.2f} times as long",
    "gap_share": "{:.0%} of the time of its probes was taken from them",
    "gaps_a_second": "that was in {:,.0f} slices a second",
    "clock_ratio": "the probe of the clock takes {:.2f} times as long",
    "units_ratio": "the probe of the execution units takes {:.2f} times as long",
    "stores_ratio": "the probe of store bypass takes {:.2f} times as long",
    "cache_ratio": "the probe of the caches takes {:.2f} times as long",
    "memory_ratio": "the probe of memory takes {:.2f} times as long",
    "cycle_ratio": "its CPU time for each cycle outside the kernel is {:.2f} times as long",
    "page_faults_a_second": "{:,.0f} page faults a second",
    "interrupts_a_second": "the kernel counts {:,.0f} interrupts a second there",
    "interrupt_share": "it books {:.0%} of the core's time to them",
    "disk_bytes_a_second": "the node's disks moved {:,.0f} bytes a second",
    "steal_share": "a hypervisor took {:.0%}",
    "sibling_busy_share": "the sibling thread is {:.0%} busy",
    "frequency_share": "the core runs at {:.0%} of its rated clock",
    "throttles": "it was throttled {:,.0f} times",
    "power_share": "the package draws {:.0%} of its power limit",
    "memory_pressure_share": "tasks waited for memory {:.0%} of the time",
    "swap_ins_a_second": "{:,.0f} pages a second were read from swap",
    "corrected_errors": "{:,.0f} memory errors were corrected",
    "delay_seconds": "it has delayed the job by {:.1f} s",
    "waiting_core_seconds": "the other ranks have waited {:,.0f} s in all",
    "round_trip_seconds": "a round trip takes {:.2g} s",
    "usual_round_trip_seconds": "the quickest link takes {:.2g} s",
    "retransmit_share": "{:.1%} of TCP segments are sent again",
    "infiniband_errors": "its InfiniBand ports count {:,.0f} new errors",
    "infiniband_full_counters": "{:,.0f} of its InfiniBand error counters are at their maximum, and count no more",
    "mutual_wait_share": "it and its neighbours wait for each other {:.0%} of the time",
}


def phrases_of(finding: str | None) -> Phrases:
    """A newer daemon may send a kind that this release lacks."""
    return _PHRASES.get(finding, _PHRASES[Kind.TAKEN])
