"""Reads the config again when asked to."""

import queue
from collections.abc import Callable

from msgspec.structs import replace

from rankwatch.agent.settings.config import Config
from rankwatch.agent.users import policy_of
from rankwatch.background import Background
from rankwatch.boundary import Boundary, Component
from rankwatch.fingerprint.policy import Policy
from rankwatch.log import log
from rankwatch.records.errors import RankwatchError

LIVE_KEYS = (
    "min_lost_seconds",
    "page_lost_seconds",
    "slow_page_seconds",
    "hang_page_seconds",
    "max_gap_seconds",
    "ignored_names",
    "ignored_uids",
    "ignored_cgroups",
    "cpu_budget",
    "account_codes",
    "user_codes",
    "history_days",
    "history_mebibytes",
)


class Reconfiguring:
    """The reading is done on a thread, because the file and the users in it may be on a server that hangs."""

    def __init__(self, config: Config, read: Callable[[], Config], boundary: Boundary) -> None:
        self.refusal: str | None = None
        self.needing_restart: list[str] = []
        self._first = config
        self._read = read
        self._ready: queue.SimpleQueue[tuple[Config, Policy]] = queue.SimpleQueue()
        self._reader = Background("config", self._reload, 16, boundary, Component.SENSOR)

    def request(self) -> None:
        self._reader.put(True)

    def collect(self) -> list[tuple[Config, Policy]]:
        return [self._ready.get() for _ in range(self._ready.qsize())]

    def _reload(self, _requests: list[bool]) -> None:
        try:
            new = self._read()
        except (RankwatchError, OSError) as error:
            self.refusal = str(error)
            log.error("config_refused", reason=self.refusal)
            return
        config = replace(self._first, **{key: getattr(new, key) for key in LIVE_KEYS})
        self.needing_restart = [key for key in Config.__struct_fields__ if getattr(new, key) != getattr(config, key)]
        self.refusal = None
        self._ready.put((config, policy_of(config)))
