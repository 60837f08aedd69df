"""The labels that the classifier gives an observation, and what each one means."""

from dataclasses import dataclass

import numpy as np

from rankwatch.observe import observables as by
from rankwatch.observe.constants import GAP_POWER, MEMORY_POWER
from rankwatch.records.alert import Reason

CORE, DISK, SPEED, HOST = range(4)
TRACKS = 4
"""A thread has one interval in each track, so that an intruder during a long slowdown is a fault of its own. HOST is
for a neighbour that this node cannot see, as on a virtual machine's host. Its comings and goings would hide others.
"""

NONE = -1


@dataclass(frozen=True, slots=True)
class Label:
    name: str
    track: int
    sign: int  # the observable that measures it
    reason: Reason | None = None
    measurement: str | None = None  # the sign's name in an alert
    power: float = 1.0  # of the sign's ratio, which is the most that it can slow a thread's regions
    alone: int = NONE  # the observable that measures it where the regions have no sound past
    recurring: bool = False  # it comes and goes on some healthy cores
    probed: bool = False  # only extended probes measure its sign, and they miss it about as often as they meet it


LABELS = (
    Label("normal", NONE, NONE),
    Label("taken", CORE, by.RUN_QUEUE_DELAY),
    Label("disk", DISK, by.BLOCKED_TIME),
    Label("late", SPEED, by.LATENESS, Reason.UNKNOWN),  # slower than its peers, and nothing in its core shows why
    Label("interrupts", SPEED, by.GAP_TIME, Reason.INTERRUPTS, power=GAP_POWER, alone=by.GAP_TIME, probed=True),
    Label("paging", SPEED, by.PAGE_FAULT_RATE, Reason.PAGING),
    Label("clock", SPEED, by.CLOCK_PROBE, Reason.CLOCK, "clock_ratio", alone=by.CLOCK_AGAINST_OTHERS, recurring=True),
    Label("shared_core", SPEED, by.UNITS_PROBE, Reason.SHARED_CORE, "units_ratio", alone=by.UNITS_AGAINST_OTHERS),
    Label("memory", SPEED, by.MEMORY_PROBE, Reason.MEMORY, "memory_ratio", power=MEMORY_POWER, recurring=True),
    Label("stores", SPEED, by.STORES_PROBE, Reason.UNKNOWN, "stores_ratio", recurring=True),
    # A slow clock, or more time in the kernel, whose cycles are not counted.
    Label("cycles", SPEED, by.CYCLE_TIME, Reason.UNKNOWN, "cycle_ratio", recurring=True),
    Label("host", HOST, by.UNITS_PROBE, Reason.SHARED_CORE, "units_ratio"),  # `shared_core`, with no sibling in sight
)
NAMES = tuple(label.name for label in LABELS)
COUNT = len(LABELS)
NORMAL, TAKEN, LATE, INTERRUPTS, SHARED_CORE, UNSEEN_NEIGHBOUR = map(
    NAMES.index, ("normal", "taken", "late", "interrupts", "shared_core", "host")
)

# As arrays, for kernels.
TRACK_OF = np.array([label.track for label in LABELS])
SIGN_OF = np.array([label.sign for label in LABELS])
POWER_OF = np.array([label.power for label in LABELS])
ALONE_OF = np.array([label.alone for label in LABELS])
PROBED = np.array([label.probed for label in LABELS])
RECURRING = np.array([label.recurring for label in LABELS])
