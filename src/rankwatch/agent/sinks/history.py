"""Writes alerts and job ends to the history."""

from functools import partial

import msgspec

from rankwatch.agent.settings.config import Config
from rankwatch.agent.sinks.dispatch import Message
from rankwatch.agent.upkeep.folders import StateFolder
from rankwatch.boundary import Boundary, Component
from rankwatch.log import log
from rankwatch.records.entries import KINDS, TOPICS, Entry, identity
from rankwatch.records.errors import RankwatchError
from rankwatch.records.heartbeat import Beat
from rankwatch.store.history import History, Past
from rankwatch.store.write_behind import WriteBehind

RECENT = 10  # alerts, and job ends, that the status lists
_BEHIND = 1024  # waiting entries, past which the history is reported as not working
_BATCH = 256  # entries in one transaction

Key = tuple[str, str]  # an entry's topic and identity, or a kind and a name in a judge's checkpoint
Changes = dict[Key, bytes | None]  # an entry waits as JSON, which takes less memory


class HistoryWriter:
    """For a node and for a judge. Changes wait in memory while the file is locked or cannot be written."""

    def __init__(self, state: StateFolder, config: Config, boundary: Boundary, batch: int | None = None) -> None:
        self.config = config  # may be replaced, for the limits of the history
        self.history = History(state.path, partial(state.repairs.note, "history"))
        self.store = WriteBehind[Key]("history", self._write, boundary, batch)
        self.evicted = 0
        self._state, self._boundary = state, boundary

    def emit(self, message: Message) -> None:
        if isinstance(message, Entry):
            self._put((TOPICS[type(message)], identity(message)), msgspec.json.encode(message))
        elif isinstance(message, Beat):
            for alert in message.open_alerts:  # so that after a crash it is known how far they had come
                self.emit(alert)
            self.store.poke()

    def close(self) -> None:
        self.store.close()

    def _put(self, key: Key, data: bytes) -> None:
        raise NotImplementedError

    def _write(self, changes: Changes) -> None:
        self._state.keep()
        if not (changes or self.store.problem or self.history.database.needs_check()):
            return
        entries = {key: data for key, data in changes.items() if key[0] in KINDS and data}
        try:
            self._add(changes)
        except (OSError, RankwatchError):  # the disk may come back
            raise
        except Exception as error:  # one of these entries may be the cause, and must not hold up all others
            if not entries:
                raise
            if len(changes) == 1:
                self.store.dropped += 1
                self._boundary.contain(error, Component.SINK, "history")
                return
            for key, data in entries.items():
                self._write({key: data})
            self._write({key: data for key, data in changes.items() if key not in entries})

    def _add(self, changes: Changes) -> None:
        entries = [
            msgspec.json.decode(data, type=KINDS[kind]) for (kind, _), data in changes.items() if kind in KINDS and data
        ]
        others = {key: data for key, data in changes.items() if not (key[0] in KINDS and data)}
        days, mebibytes = self.config.history_days, self.config.history_mebibytes
        if evicted := self.history.add(entries, days, mebibytes * 2**20, others):
            self.evicted += evicted
            log.warning(
                "history_shortened", entries=evicted, reason=f"it is over `history_mebibytes`, which is {mebibytes:g}"
            )


class HistorySink(HistoryWriter):
    """A node's history. The entries that wait in memory are limited to `history_mebibytes` too."""

    def __init__(self, state: StateFolder, config: Config, boundary: Boundary) -> None:
        super().__init__(state, config, boundary, _BATCH)
        self.past = Past()
        with self.store.attempt():
            state.keep()
            self.past = self.history.take_over(RECENT)
            self._add({})

    def _put(self, key: Key, data: bytes) -> None:
        store = self.store
        if fits := key in store.waiting or store.waiting_bytes + len(data) <= self.config.history_mebibytes * 2**20:
            store.change({key: data})
        if not fits or (len(store.waiting) > _BEHIND and not store.problem):
            store.fail(store.problem or "it does not keep up, or hangs", dropped=int(not fits))
