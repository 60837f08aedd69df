"""What the node shows around a thread's core. It decides which of the thread's observables are evidence."""

from rankwatch.observe.constants import LEAST_SHARE, SUBSTANTIAL_SHARE, VECTOR_CLOCK
from rankwatch.observe.observables import BUSY_SIBLING, NORMAL_CLOCK, OUTSIDE_LOAD, OWN_SIBLING
from rankwatch.records.inputs import CoreState, Hardware


def circumstances_of(hardware: Hardware, core: CoreState, jobs_cpus: set[int]) -> int:
    sibling = OWN_SIBLING if jobs_cpus.intersection(core.siblings) else BUSY_SIBLING * has_busy_sibling(core)
    return (
        sibling | OUTSIDE_LOAD * (not jobs_cpus.issuperset(hardware.busy_cpus)) | NORMAL_CLOCK * has_normal_clock(core)
    )


def has_busy_sibling(core: CoreState) -> bool:
    return (core.sibling_busy_share or 0) >= SUBSTANTIAL_SHARE


def has_normal_clock(core: CoreState) -> bool:
    """Then a clock that has fallen is not worth even a note."""
    return (core.frequency_share or 0) >= (1 - LEAST_SHARE if core.throttles else VECTOR_CLOCK)
