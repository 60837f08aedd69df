"""The values of an alert's `state`."""

from enum import StrEnum


class AlertState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
