"""The nodes' open alerts at a site's judge. They outlast an outage, so that each opens once and closes once."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from rankwatch.judge.core.checkpoint import Checkpoint
from rankwatch.records.alert import Alert, AlertState, Severity

MAX_OUTAGE_SECONDS = 3 * 86_400.0
UNLISTED_SECONDS = 60.0

_KIND = "alert"
_SAVE_SECONDS = 60.0
_MAX_OPEN = 100_000


class OpenAlert(Struct):
    alert: Alert
    launch: tuple[int, str] | None  # its uid and name, if it spans nodes
    listed: float  # when its node last said that it was open, in Unix seconds


class NodeAlerts:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.open = dict(checkpoint.load(_KIND, OpenAlert))

    def is_news(self, alert: Alert, launch: tuple[int, str] | None) -> bool:
        """Notes an open alert. False if it has been passed on before, and its severity has not risen since."""
        known = self.open.get(alert.id)
        if known and (known.alert.severity == Severity.PAGE or alert.severity != Severity.PAGE):
            return False
        if known or len(self.open) < _MAX_OPEN:
            self.open[alert.id] = OpenAlert(alert, launch, known.listed if known else alert.start)
            self._checkpoint.put(_KIND, alert.id, self.open[alert.id])
        return True

    def note_listed(self, ids: Iterable[str], unix_time: float) -> None:
        for key in ids:
            if known := self.open.get(key):
                before, known.listed = known.listed, unix_time
                if unix_time // _SAVE_SECONDS != before // _SAVE_SECONDS:
                    self._checkpoint.put(_KIND, key, known)

    def save(self, latest: Iterable[Alert]) -> None:
        """Stores the latest state of these alerts, in case their node is not heard again."""
        for alert in latest:
            if known := self.open.get(alert.id):
                known.alert = replace(alert, severity=known.alert.severity)
                self._checkpoint.put(_KIND, alert.id, known)

    def remove(self, alert_id: str) -> None:
        if self.open.pop(alert_id, None):
            self._checkpoint.delete(_KIND, alert_id)

    def abandoned(self, unix_now: float, has_caught_up: Callable[[str], bool]) -> Iterator[Alert]:
        """Closes the alerts that their node no longer lists, or whose node stays away, as of their last listing."""
        for known in list(self.open.values()):
            unlisted = unix_now - known.listed
            if unlisted > MAX_OUTAGE_SECONDS or (unlisted > UNLISTED_SECONDS and has_caught_up(known.alert.host)):
                yield closed_when_last_listed(known)


def closed_when_last_listed(known: OpenAlert) -> Alert:
    return replace(known.alert, state=AlertState.CLOSED, end=round(max(known.listed, known.alert.start), 3))
