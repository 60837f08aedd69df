"""What a subscriber is given."""

from typing import Any

from msgspec import Struct

from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd


class Notice(Struct, frozen=True):
    """News of a node itself."""

    kind: str  # silent, refused, back, restarted, gap, lost or unreadable
    text: str  # one line for a person
    alert_id: str | None = None  # for `lost`


class Event(Struct, frozen=True):
    endpoint: str
    message: Alert | JobEnd | Notice
    fields: dict[str, Any] = {}  # the whole map as it was sent, with keys that this version does not know
