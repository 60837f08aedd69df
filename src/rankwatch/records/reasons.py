"""Why a rank is slow, in words: what it lost its time to, what to do, and what each measurement means."""

from enum import StrEnum


class Reason(StrEnum):
    SHARED_CORE = "shared_core"
    CLOCK = "clock"
    MEMORY = "memory"
    INTERRUPTS = "interrupts"
    PAGING = "paging"
    UNKNOWN = "unknown"


LOST_TO: dict[str, str] = {
    Reason.SHARED_CORE: "a neighbour on its core's other hardware thread",
    Reason.CLOCK: "a slow clock",
    Reason.MEMORY: "a neighbour on the memory bus",
    Reason.INTERRUPTS: "interrupts",
    Reason.PAGING: "page faults",
}
ADVICE: dict[str, str] = {
    Reason.SHARED_CORE: "Move what runs on the sibling thread, and give jobs whole cores. In a virtual machine, the "
    "neighbour is on the host.",
    Reason.CLOCK: "Check the node's cooling, power limit and frequency governor, and drain it if this recurs.",
    Reason.MEMORY: "Look for another program that streams through memory, and move it to another socket or node.",
    Reason.INTERRUPTS: "See /proc/interrupts, and steer them to cores that jobs do not get. If they are not there, "
    "suspect the firmware, a hypervisor or a timer signal in the job.",
    Reason.PAGING: "Check that the job fits in memory, that huge pages are on, and that nothing reclaims its pages.",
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
    "cycle_ratio": "a counted cycle takes {:.2f} times as long",
    "page_faults_a_second": "{:,.0f} page faults a second",
    "interrupts_a_second": "the kernel counts {:,.0f} interrupts a second there",
    "interrupt_share": "it books {:.0%} of the core's time to them",
    "steal_share": "a hypervisor took {:.0%}",
    "sibling_busy_share": "the sibling thread is {:.0%} busy",
    "frequency_share": "the core runs at {:.0%} of its rated clock",
    "throttles": "it was throttled {:,.0f} times",
    "power_share": "the package draws {:.0%} of its power limit",
    "memory_pressure_share": "tasks waited for memory {:.0%} of the time",
    "corrected_errors": "{:,.0f} memory errors were corrected",
}
