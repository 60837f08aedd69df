"""Adds to a slow rank's finding what the node itself says of that reason."""

from dataclasses import replace

from rankwatch.records.finding import Finding
from rankwatch.records.inputs import Hardware
from rankwatch.records.reasons import Reason

_EVIDENCE = {
    Reason.INTERRUPTS: ("interrupts_a_second", "interrupt_share", "steal_share"),
    Reason.CLOCK: ("frequency_share", "throttles", "power_share"),
    Reason.SHARED_CORE: ("sibling_busy_share",),
    Reason.MEMORY: ("corrected_errors",),
    Reason.PAGING: ("memory_pressure_share",),
}
_LEAST = 0.01  # less says nothing


def with_hardware(finding: Finding, hardware: Hardware) -> Finding:
    core = next((core for core in hardware.cores if core.cpu == finding.cpu), None)
    names = _EVIDENCE.get(finding.reason or Reason.UNKNOWN, ())
    values = {name: getattr(core if hasattr(core, name) else hardware, name, None) for name in names}
    known = {name: value for name, value in values.items() if value and value >= _LEAST}
    return replace(finding, measurements={**finding.measurements, **known})
