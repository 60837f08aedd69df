"""Takes snapshots of `run`'s whole job while it runs."""

import math
import time
from collections.abc import Sequence

from rankwatch.launch.private import PrivateDaemon
from rankwatch.records.account import NodeAccount
from rankwatch.records.alert import Alert
from rankwatch.records.processes import Command
from rankwatch.records.profile import JobEnd
from rankwatch.records.snapshot import Snapshot

_FRESH_SECONDS = 0.9
_CPU_SHARE = 0.02  # of a core, if it is called without pause


class Snapshots:
    def __init__(self, daemon: PrivateDaemon, named_hosts: Sequence[str] = (), user: str | None = None) -> None:
        assert daemon.embedded_judge
        self._engine, self._judge = daemon.watcher.engine, daemon.embedded_judge
        self._named_hosts, self._user = list(named_hosts), user
        self._fresh_until = -math.inf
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
        engine, judge, before = self._engine, self._judge, time.thread_time()
        spans_nodes = judge.spans_nodes
        if not self._asked and time.monotonic() >= self._fresh_until and (not spans_nodes or judge.ask_so_far()):
            self._asked, self._command = True, engine.accounts.of_command()
        if not self._asked or (spans_nodes and judge.awaits_so_far()):
            return None
        self._asked = False
        if not self._command or self._command[0].exit:  # its launches are about to end, and `last` will have them
            return None
        so_far = judge.so_far() if spans_nodes else [engine.end_of(job) for job in engine.jobs.values()]
        self._fresh_until = time.monotonic() + max(_FRESH_SECONDS, (time.thread_time() - before) / _CPU_SHARE)
        return self._snapshot([*ends, *so_far], [*alerts, *judge.open_alerts()])

    def last(self, ends: Sequence[JobEnd], alerts: Sequence[Alert]) -> Snapshot | None:
        """Of the job when it has ended."""
        self._command = self._engine.accounts.of_command()
        return self._snapshot(list(ends), list(alerts))

    def _snapshot(self, ends: list[JobEnd], alerts: list[Alert]) -> Snapshot | None:
        return self._command and Snapshot(
            command=self._command, ends=ends, alerts=alerts, named_hosts=self._named_hosts, user=self._user
        )
