"""Learns how fast this node's cores usually are, so that a job whose cores are all slow from its start is found.

Any user can send false probes, so each user has one vote, and the votes' upper quartile is the usual probe time.
"""

import time

from rankwatch.agent.sinks.dispatch import Message
from rankwatch.agent.upkeep.folders import StateFolder
from rankwatch.background import Background
from rankwatch.detect.engine import Engine
from rankwatch.records.alert import Cause
from rankwatch.records.finding import Requests
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS, Beat
from rankwatch.records.inputs import UsualSpeed
from rankwatch.sources.sensor import Sensor
from rankwatch.store.speeds import NewerFormatError, UserSpeed, read_speeds, write_speeds

MAX_USERS = 32
MIN_SECONDS = 10.0  # of a user's jobs, before their vote counts

_MEMORY_SECONDS = 86_400.0
_SAVE_SECONDS = 600.0


class UsualSpeeds(Sensor):
    """A sink for the heartbeat, and the sensor that tells the engine what it has learnt."""

    def __init__(self, state: StateFolder, engine: Engine) -> None:
        self.store: Background[dict[int, UserSpeed]] = Background("speeds", self._write, 4, engine.boundary)
        self._state = state
        self._engine = engine
        self._users: dict[int, UserSpeed] = {}
        self._writable, self._unsaved, self._saved_at = True, False, time.monotonic()
        with self.store.attempt():
            try:
                self._users = read_speeds(state.path)
            except ValueError as error:
                state.repairs.note("speeds", f"{error}; the node's usual speed is learnt anew")
            except NewerFormatError:
                self._writable = False
                raise
        self._sent: UsualSpeed | None = None
        self._usual = self._vote()

    def emit(self, message: Message) -> None:
        if not isinstance(message, Beat):
            return
        slow = {(alert.uid, alert.run) for alert in message.open_alerts if alert.cause == Cause.NODE}
        for uid, job in {job.uid: job for job in self._engine.jobs.values()}.items():
            if speed := self._engine.signals.speed_of(job):
                self._learn(uid, speed, (uid, job.run) in slow)
        if time.monotonic() - self._saved_at >= (HEARTBEAT_SECONDS if self.store.problem else _SAVE_SECONDS):
            self._usual = self._vote()
            self._save()
        elif not message.jobs and self._unsaved:
            self._usual = self._vote()

    def poll(self, now_ns: int, wanted: Requests) -> list[UsualSpeed]:
        if not self._usual or self._usual == self._sent:
            return []
        self._sent = self._usual
        return [self._usual]

    def close(self) -> None:
        self._save()
        self.store.close()

    def _learn(self, uid: int, speed: UsualSpeed, slow: bool) -> None:
        """A slow node is learnt too, over a day, since a change of its settings may be meant."""
        known = self._users.pop(uid, None) or UserSpeed(speed, 0.0)
        seconds = min(known.seconds + HEARTBEAT_SECONDS * (not slow), _MEMORY_SECONDS)
        weight, old = HEARTBEAT_SECONDS / (_MEMORY_SECONDS if slow else seconds), known.speed
        learnt = UsualSpeed(
            old.clock_ns + weight * (speed.clock_ns - old.clock_ns),
            old.units_a_clock + weight * (speed.units_a_clock - old.units_a_clock),
        )
        self._users[uid], self._unsaved = UserSpeed(learnt, seconds), True
        if len(self._users) > MAX_USERS:
            del self._users[next(iter(self._users))]

    def _vote(self) -> UsualSpeed | None:
        if not (votes := [user.speed for user in self._users.values() if user.seconds >= MIN_SECONDS]):
            return None
        at = 3 * len(votes) // 4
        return UsualSpeed(sorted(one.clock_ns for one in votes)[at], sorted(one.units_a_clock for one in votes)[at])

    def _save(self) -> None:
        if self._writable and (self._unsaved or self.store.problem):
            self.store.put(dict(self._users))
        self._unsaved, self._saved_at = False, time.monotonic()

    def _write(self, versions: list[dict[int, UserSpeed]]) -> None:
        self._state.keep()
        write_speeds(self._state.path, versions[-1])
