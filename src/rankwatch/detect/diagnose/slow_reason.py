"""Sets a slow rank's finding beside what the node itself says during it, which decides whether the node is blamed."""

from collections import defaultdict
from dataclasses import replace

from rankwatch.detect.second_sign import Sign, blame, signs_in
from rankwatch.observe.constants import MEMORY_SECONDS, SUBSTANTIAL_SHARE
from rankwatch.records.alert import Cause, Reason
from rankwatch.records.finding import Finding
from rankwatch.records.inputs import Hardware

_EVIDENCE = {
    Reason.INTERRUPTS: ("interrupts_a_second", "interrupt_share", "steal_share"),
    Reason.STEAL_TIME: ("steal_share",),
    Reason.DISK_TRAFFIC: ("interrupts_a_second", "disk_bytes_a_second"),
    Reason.CLOCK: ("frequency_share", "throttles", "power_share"),
    Reason.SHARED_CORE: ("sibling_busy_share", "steal_share"),
    Reason.MEMORY: ("corrected_errors",),
    Reason.PAGING: ("memory_pressure_share", "swap_ins_a_second"),
}
_LEAST = 0.01  # a figure that is smaller is not worth showing


class NodeEvidence:
    """Of one finding."""

    def __init__(self) -> None:
        self._read_until_ns = 0
        self._seconds = 0.0  # that the readings cover; it fades, as the next does
        self._seconds_with: dict[Sign, float] = defaultdict(float)
        self._measured: dict[str, float] = {}

    def weigh(self, finding: Finding, hardware: Hardware | None) -> Finding:
        if hardware and hardware.end_ns > self._read_until_ns:
            self._add(finding, hardware)
        if finding.cause is not Cause.OWN_JOB:
            least = SUBSTANTIAL_SHARE * self._seconds  # one brief throttling explains no long slowdown
            finding = blame(finding, {sign for sign, seconds in self._seconds_with.items() if seconds >= least})
        names = _EVIDENCE.get(finding.reason or Reason.UNKNOWN, ())
        known = {name: self._measured[name] for name in names if name in self._measured}
        return replace(finding, measurements={**finding.measurements, **known})

    def _add(self, finding: Finding, hardware: Hardware) -> None:
        """A reading from before the slowdown, or from after it, says nothing of it."""
        core = next((core for core in hardware.cores if core.cpu == finding.cpu), None)
        seconds = min(hardware.end_ns * 1e-9, finding.end) - max(hardware.start_ns * 1e-9, finding.start)
        if not core or seconds <= 0:
            return
        kept = max(1 - seconds / MEMORY_SECONDS, 0.0)
        self._read_until_ns, self._seconds = hardware.end_ns, kept * self._seconds + seconds
        for sign in self._seconds_with:
            self._seconds_with[sign] *= kept
        for sign in signs_in(hardware, core):
            self._seconds_with[sign] += seconds
        for name in (name for names in _EVIDENCE.values() for name in names):
            value = getattr(core if hasattr(core, name) else hardware, name)
            if value and value >= _LEAST:
                self._measured[name] = value
