"""Users' names and uids. A lookup can wait for a directory server, so the main loop never makes one."""

import pwd
import threading
import time
from contextlib import suppress

import structlog

from rankwatch.daemon.background import Background
from rankwatch.daemon.config import Config
from rankwatch.fingerprint.policy import Policy
from rankwatch.records.text import printable

_MAX_USERS = 1024
_PATIENCE_SECONDS = 0.05
_ASK_AGAIN_SECONDS = 600.0

log = structlog.get_logger()


class UserNames:
    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._asked: dict[int, float] = {}
        self._lookups = Background("user_names", self._look_up, _MAX_USERS)

    def of(self, uid: int) -> str | None:
        """None if it has no name, or the answer is late."""
        if len(self._asked) > _MAX_USERS:
            self._names.clear()
            self._asked.clear()
        if uid not in self._asked or time.monotonic() - self._asked[uid] > _ASK_AGAIN_SECONDS:
            self._asked[uid], answered = time.monotonic(), threading.Event()
            self._lookups.put((uid, answered))
            answered.wait(0 if uid in self._names else _PATIENCE_SECONDS)
        return self._names.get(uid)

    def _look_up(self, questions: list[tuple[int, threading.Event]]) -> None:
        for uid, answered in questions:
            with suppress(KeyError):
                self._names[uid] = printable(pwd.getpwuid(uid).pw_name)
            answered.set()


def policy_of(config: Config) -> Policy:
    return Policy(
        config.account_codes, {uid: codes for user, codes in config.user_codes.items() for uid in _uids(user)}
    )


def _uids(user: str) -> list[int]:
    try:
        return [int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid]
    except (KeyError, ValueError):
        log.warning("unknown_user", user=user, key="user_codes")  # one who has left must not keep the daemon down
        return []
