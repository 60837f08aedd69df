"""The one rule by which a node is blamed for a slow rank.

A slow rank, and the probe that shows in what way, are one sign: healthy nodes give it too, under wide vectors, a low
clock that the user asked for, or the job's own page faults and timers. The cause is `node` only with a second,
independent sign that fits the reason. What was not measured is no sign. Without one the cause is `unknown`, and a
slowdown of unknown cause never pages.
"""

import re
from collections.abc import Set
from dataclasses import replace
from enum import Enum

from rankwatch.observe.circumstances import has_busy_sibling, has_normal_clock
from rankwatch.observe.constants import (
    CORRECTED_ERRORS_A_SECOND,
    DISK_BYTES_A_SECOND,
    LEAST_SHARE,
    STUCK_CLOCK,
    SWAP_INS_A_SECOND,
)
from rankwatch.records.alert import Cause, Reason
from rankwatch.records.finding import Finding
from rankwatch.records.inputs import CoreState, Hardware


class Sign(Enum):
    THROTTLING = "the kernel counts thermal throttling"
    STUCK_CLOCK = "the core runs at a clock lower than any work explains"
    BUSY_SIBLING = "the kernel shows another task on the core's other hardware thread"
    STEAL_TIME = "a hypervisor takes time from the core"
    INTERRUPT_TIME = "the kernel books the core's time to interrupts"
    MEMORY_ERRORS = "its memory keeps correcting errors"
    MEMORY_PRESSURE = "tasks wait for memory"
    SWAPPING = "it reads pages back from swap"
    DISK_TRAFFIC = "most of the core's interrupts are a disk's"  # it clears the node, and never blames it
    FASTER_NODES = "other nodes of the same kind, which are as full, run the same code faster"

    @property
    def verdict(self) -> str:
        return f"The node is blamed because {self.value}."


_FITTING: dict[str, tuple[Sign, ...]] = {
    Reason.CLOCK: (Sign.THROTTLING, Sign.STUCK_CLOCK, Sign.FASTER_NODES),
    Reason.SHARED_CORE: (Sign.BUSY_SIBLING, Sign.STEAL_TIME, Sign.FASTER_NODES),
    Reason.INTERRUPTS: (Sign.INTERRUPT_TIME, Sign.STEAL_TIME, Sign.FASTER_NODES),
    Reason.MEMORY: (Sign.MEMORY_ERRORS, Sign.FASTER_NODES),
    Reason.PAGING: (Sign.MEMORY_PRESSURE, Sign.SWAPPING),  # a rank may simply allocate more than those elsewhere
}
# These slow any code, so they also explain a slowdown for which no probe gave a reason.
_REASON_OF = {Sign.THROTTLING: Reason.CLOCK, Sign.STUCK_CLOCK: Reason.CLOCK, Sign.STEAL_TIME: Reason.STEAL_TIME}
# A job's own threads send these to each other, whenever one unmaps memory or wakes another.
_BETWEEN_CORES = ("TLB", "CAL", "RES", "IPI")
# A request is completed by a call (CAL) to the core that made it, if the disk's interrupt lands on another.
_DISKS = re.compile(r"nvme|virtio\d+-req|ahci|mpt\dsas|megasas|CAL")
_NO_SECOND_SIGN = "Nothing else shows that the node is at fault, so this may be normal for the job."


def second_sign(reason: str, signs: Set[Sign]) -> Sign | None:
    """The first of these that fits the reason."""
    return next((sign for sign in _FITTING.get(reason, _REASON_OF) if sign in signs), None)


def blame(finding: Finding, signs: Set[Sign]) -> Finding:
    """Gives its cause to a slowdown that is not known to be the job's own doing."""
    reason = finding.reason or Reason.UNKNOWN
    if reason is Reason.INTERRUPTS and Sign.DISK_TRAFFIC in signs:  # which may well be the job's own
        return replace(finding, cause=Cause.IO, reason=Reason.DISK_TRAFFIC)
    if not (sign := second_sign(reason, signs)):
        return replace(finding, cause=Cause.UNKNOWN, verdict=finding.verdict or _NO_SECOND_SIGN)
    renamed = reason not in _FITTING or (reason, sign) == (Reason.INTERRUPTS, Sign.STEAL_TIME)
    return replace(
        finding,
        cause=Cause.NODE,
        reason=_REASON_OF[sign] if renamed else reason,
        verdict=" ".join(filter(None, [sign.verdict, finding.verdict])),
    )


def signs_in(hardware: Hardware, core: CoreState) -> set[Sign]:
    """What one reading shows of that core and its node."""
    seconds = max((hardware.end_ns - hardware.start_ns) * 1e-9, 1e-3)
    clock, main = core.frequency_share, core.main_interrupt or ""
    shown = {
        Sign.THROTTLING: bool(core.throttles) and not has_normal_clock(core),
        Sign.STUCK_CLOCK: clock is not None and clock < STUCK_CLOCK and core.cpu in hardware.busy_cpus,
        Sign.BUSY_SIBLING: has_busy_sibling(core),
        Sign.STEAL_TIME: (core.steal_share or 0) >= LEAST_SHARE,
        Sign.INTERRUPT_TIME: (core.interrupt_share or 0) >= LEAST_SHARE and not main.startswith(_BETWEEN_CORES),
        Sign.DISK_TRAFFIC: bool(_DISKS.match(main)) and (hardware.disk_bytes_a_second or 0) >= DISK_BYTES_A_SECOND,
        Sign.MEMORY_ERRORS: (hardware.corrected_errors or 0) >= CORRECTED_ERRORS_A_SECOND * seconds,
        Sign.MEMORY_PRESSURE: (hardware.memory_pressure_share or 0) >= LEAST_SHARE,
        Sign.SWAPPING: (hardware.swap_ins_a_second or 0) >= SWAP_INS_A_SECOND,
    }
    return {sign for sign, is_shown in shown.items() if is_shown}
