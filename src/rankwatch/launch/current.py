"""Takes snapshots of `run`'s whole job while it runs."""

import math
import time
from collections.abc import Sequence

from rankwatch.judge.core.embedded import OWN_SENDER
from rankwatch.judge.core.so_far import Rounds
from rankwatch.launch.private import PrivateDaemon
from rankwatch.records.account import NodeAccount
from rankwatch.records.alert import Alert
from rankwatch.records.processes import Command
from rankwatch.records.profile import JobEnd
from rankwatch.records.snapshot import Snapshot

_FRESH_SECONDS = 0.9
_CPU_SHARE = 0.02  # of a core, if it is called without pause


class Snapshots:
    def __init__(self, daemon: PrivateDaemon, named_hosts: Sequence[str], user: str | None) -> None:
        assert daemon.embedded_judge
        self._engine, self._judge = daemon.watcher.engine, daemon.embedded_judge
        self._named_hosts, self._user = list(named_hosts), user
        self._rounds, self._fresh_until = Rounds(), -math.inf
        self._asked = False
        self._command: tuple[Command, NodeAccount] | None = None  # as it was when the other nodes were asked

    @property
    def is_pending(self) -> bool:
        """Whether the other nodes have been asked, so that `take` gives a snapshot within a few ticks."""
        return self._asked

    def take(self, ends: Sequence[JobEnd], alerts: Sequence[Alert]) -> Snapshot | None:
        """`ends` and `alerts` are those that have closed. Call it between two ticks, until it gives one.

        It does not block, and returns None while the last snapshot is fresh or the other nodes have yet to answer.
        """
        now, before, jobs = time.monotonic(), time.thread_time(), self._judge.judge.jobs.values()
        spans_nodes = any(part.sender != OWN_SENDER for job in jobs for part in job.parts.values())
        if not self._asked and now >= self._fresh_until:
            requests = [request for job in jobs if spans_nodes for request in self._rounds.ask(job, now)]
            for request in requests:
                self._judge.send_request(request)
            if requests or not spans_nodes:  # a round that is too soon after the last gives no requests
                self._asked, self._command = True, self._engine.accounts.of_command()
        if not self._asked or [job for job in jobs if self._rounds.awaits(job, now)]:
            return None
        self._asked = False
        if not self._command or self._command[0].exit:  # its launches are about to end, and `last` will have them
            return None
        if spans_nodes:
            so_far = [end for job in jobs if (end := self._rounds.end_of(job))]
        else:
            so_far = [self._engine.end_of(job) for job in self._engine.jobs.values()]
        self._fresh_until = time.monotonic() + max(_FRESH_SECONDS, (time.thread_time() - before) / _CPU_SHARE)
        return self._snapshot([*ends, *so_far], [*alerts, *self._judge.judge.open_alerts()])

    def last(self, ends: Sequence[JobEnd], alerts: Sequence[Alert]) -> Snapshot | None:
        """Of the job when it has ended."""
        self._command = self._engine.accounts.of_command()
        return self._snapshot(list(ends), list(alerts))

    def _snapshot(self, ends: list[JobEnd], alerts: list[Alert]) -> Snapshot | None:
        return self._command and Snapshot(
            command=self._command, ends=ends, alerts=alerts, named_hosts=self._named_hosts, user=self._user
        )
