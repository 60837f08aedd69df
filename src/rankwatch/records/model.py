"""What detection has learnt offline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Example = tuple[dict[str, float], str]
"""A fault's features, and its true type."""


Trees = tuple[NDArray[np.int32], NDArray[Any], NDArray[np.float32]]
"""The roots, nodes and values of a `Forest`."""


class FaultTypes(Protocol):
    def type_of(self, observed: dict[str, float]) -> tuple[str, float]:
        """From a fault's features to its type and the confidence in it."""


@dataclass(frozen=True, slots=True)
class Observations:
    ends: NDArray[np.float64]  # seconds on the monotonic clock
    context_ids: NDArray[np.uint64]
    values: NDArray[np.float32]  # (events, software observables and counters); a counter that was not read is NaN


class EventLabeller(Protocol):
    def label(self, observations: Observations) -> NDArray[np.int64]:
        """An index into the paper's LABELS for each event."""


@dataclass(frozen=True, slots=True)
class Application:
    name: str
    counters: tuple[str, ...]
    baseline: NDArray[Any]  # LEARNT rows
    event_labels: EventLabeller | None  # for the paper's method; None if no faulty run was recorded


@dataclass(frozen=True, slots=True)
class SlowdownModel:
    """What is normal on a site's nodes, and the classifier of what is not. The arrays follow this release's tables."""

    clean: NDArray[np.float32]  # by observable and bucket: its share of the time in clean runs
    forest: Trees
    thresholds: NDArray[np.float64]  # by label: the evidence in seconds that confirms an interval


@dataclass(frozen=True, slots=True)
class Model:
    fault_types: FaultTypes
    slowdowns: SlowdownModel
    checksum: str = ""
    applications: Mapping[str, Application] = field(default_factory=dict)
    examples: Mapping[str, list[Example]] = field(default_factory=dict)  # what `fault_types` was fitted on
