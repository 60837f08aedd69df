"""What `run` tells its user while the job goes on, each thing once."""

import time
from collections.abc import Iterator

from rankwatch.detect.engine import Engine
from rankwatch.launch.private import PrivateDaemon
from rankwatch.launch.waste import Waste
from rankwatch.records.processes import Command
from rankwatch.records.snapshot import Snapshot
from rankwatch.summary.symbols import time_limit
from rankwatch.summary.verdict import growth_words
from rankwatch.summary.whole_job import summary_of

_EVERY_SECONDS = 1.0
_SHARE_OF_AGE = 0.05
_CPU_SHARE = 0.003  # of a core
_NO_MPI_SECONDS = 3.0
_INIT_SECONDS = 10.0  # MPI_Init is slow on many nodes
_GROWTH_SECONDS = 5.0  # a program that fills its arrays grows steadily too, for a while


def opening_line(command: Command, daemon: PrivateDaemon) -> str:
    host, judge = daemon.watcher.engine.settings.host, daemon.embedded_judge
    where = f"{host} and any other node that it uses" if judge and judge.agent_config else f"{host} only"
    return f"watching {command.program} (job {command.job_id}) on {where}; `rankwatch top` shows it live"


class Progress:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._began = time.monotonic()
        self._due = self._began + _EVERY_SECONDS
        self._waste = Waste()
        self._printed: set[str] = set()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def news(self, snapshot: Snapshot) -> list[str]:
        now, before = time.monotonic(), time.thread_time()
        findings = self._findings(snapshot, now - self._began)
        found = {topic: line for topic, line in findings if topic not in self._printed}
        self._printed |= found.keys()
        affordable = (time.thread_time() - before) / _CPU_SHARE
        self._due = now + max(_EVERY_SECONDS, _SHARE_OF_AGE * (now - self._began), affordable)
        return list(found.values())

    def _findings(self, snapshot: Snapshot, age: float) -> Iterator[tuple[str, str]]:
        stuck = snapshot.command[1].stuck_in_init
        if not (self._engine.jobs_seen or snapshot.ends or stuck) and age >= _NO_MPI_SECONDS:
            yield (
                "mpi",
                "no MPI has been seen on this node so far; its cores, memory and I/O are accounted for all the same",
            )
        with time_limit(0):  # the main loop must not wait for addr2line
            summary = summary_of(snapshot)
        if not summary:
            return
        if summary.launch_problem and (age >= _INIT_SECONDS or not stuck):
            yield "launch", summary.launch_problem
        if age >= _GROWTH_SECONDS and (memory := summary.memory) and memory.growth:
            yield "growth", growth_words(memory.growth, memory, running=True)
        if part := self._waste.lasting(summary):
            yield part, f"{summary.verdict} It is still going on; `rankwatch top` shows where."
