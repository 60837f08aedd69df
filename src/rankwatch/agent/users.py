"""Users' names and uids. A lookup can wait for a directory server, so the main loop never makes one."""

from collections.abc import Callable

from msgspec.structs import replace

from rankwatch.agent.settings.config import Config
from rankwatch.agent.sinks.dispatch import Message
from rankwatch.background import UserLookups
from rankwatch.boundary import Boundary
from rankwatch.fingerprint.policy import Policy
from rankwatch.log import log
from rankwatch.records.alert import Alert
from rankwatch.records.heartbeat import Beat
from rankwatch.records.profile import JobEnd
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.unwatched import Unwatched
from rankwatch.sources.users import uid_of, user_name
from rankwatch.wording.text import printable

_PATIENCE_SECONDS = 0.05
_ASK_AGAIN_SECONDS = 600.0


class UserNames:
    def __init__(self, boundary: Boundary) -> None:
        self._names = UserLookups("user_names", user_name, _ASK_AGAIN_SECONDS, boundary)

    def of(self, uid: int) -> str | None:
        """None if it has no name, or the answer is late."""
        name = self._names.get(uid, 0 if uid in self._names.known else _PATIENCE_SECONDS)
        return name and printable(name)

    def with_user(self, alert: Alert) -> Alert:
        return alert if alert.uid is None else replace(alert, user=self.of(alert.uid))

    def add_to(self, message: Message) -> Message:
        match message:
            case Alert():
                return self.with_user(message)
            case JobEnd() | Unwatched() | ScheduledJob():
                return replace(message, user=self.of(message.uid))
            case Beat():
                return Beat(message.jobs, list(map(self.with_user, message.open_alerts)))
        return message


def _log_unknown(user: str) -> None:
    log.warning("unknown_user", user=user, key="user_codes")


def policy_of(config: Config, unknown: Callable[[str], None] = _log_unknown) -> Policy:
    by_uid: dict[int, list[str]] = {}
    for user, codes in config.user_codes.items():
        if (uid := uid_of(user)) is None:
            unknown(user)  # a deleted account must not keep the daemon from starting
        else:
            by_uid.setdefault(uid, []).extend(codes)
    return Policy(config.account_codes, by_uid)
