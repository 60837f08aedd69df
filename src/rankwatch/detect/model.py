"""What detection has learnt offline."""

from dataclasses import dataclass
from typing import Protocol


class FaultTypes(Protocol):
    def type_of(self, observed: dict[str, float]) -> tuple[str, float]:
        """From a fault's features to its type and the confidence in it."""


@dataclass(frozen=True, slots=True)
class Model:
    fault_types: FaultTypes
    checksum: str = ""
