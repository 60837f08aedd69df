"""What only Prometheus can judge, by comparing the nodes of a job: who waits, and how long the same code takes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from prometheus_client import Metric

from rankwatch.agent.metrics.families import gauge
from rankwatch.agent.sinks.dispatch import Message
from rankwatch.detect.engine import Engine
from rankwatch.detect.finders.hang import Standstill
from rankwatch.observe.intake import Signals
from rankwatch.observe.state.jobs import Job
from rankwatch.records.heartbeat import Beat
from rankwatch.records.node_summary import Activity
from rankwatch.sources import procfs
from rankwatch.sources.hardware.machine import cpu_model

MAX_JOBS, MAX_REGIONS_A_JOB = 8, 8

_SEEN = 10  # comparisons, before a region's time is settled
_MAIN_SHARE = 0.005  # a load balancer evens out the largest regions, so that only the lesser ones show a slow node
_LABELS = ["job_id", "step"]


class JobMetrics:
    """The main loop builds them at each beat, so that a scrape reads no table while it changes."""

    def __init__(self, engine: Engine, job_details: bool = False) -> None:
        """Anyone may scrape, so a job's regions are shown only with `job_details`."""
        self._job_details = job_details
        self._engine = engine
        self._families: list[Metric] = []

    def collect(self) -> Iterator[Metric]:
        yield from self._families if self._engine.jobs else ()

    def emit(self, message: Message) -> None:
        if isinstance(message, Beat):
            self._families = list(self._build()) if self._engine.jobs else []

    def _build(self) -> Iterator[Metric]:
        jobs, standstill_of = self._partial_jobs().items(), self._engine.hangs.standstill_of
        shares = {key: len(job.ranks) / job.size for key, job in jobs}
        yield gauge("rankwatch_job_ranks_share", "The share of a job's ranks on this node.", shares, *_LABELS)
        processor = {cpu_model(procfs.PROC): 1}
        yield gauge("rankwatch_processor_info", "The model of this node's processors.", processor, "processor")
        stalled = {key: standstill_of(job).is_long for key, job in jobs}
        yield gauge("rankwatch_job_still", "1 if none of a job's ranks here makes progress.", stalled, *_LABELS)
        waiting = {key: standstill_of(job).all_wait for key, job in jobs}
        yield gauge("rankwatch_job_waiting", "1 if all of them also wait in MPI.", waiting, *_LABELS)
        meaning = "The share of a launch's ranks that make no progress here: waiting, stopped, elsewhere or left."
        states = {
            (job.launch, state): n / job.size
            for _, job in jobs
            for state, n in _stalled_ranks(standstill_of(job)).items()
        }
        yield gauge("rankwatch_launch_ranks_share", meaning, states, "launch", "state")
        firsts = {(job.launch, *key): 1 for key, job in jobs if any(rank.rank == 0 for rank in job.ranks.values())}
        yield gauge("rankwatch_launch_info", "On the node of the launch's rank 0.", firsts, "launch", *_LABELS)
        regions = {
            (*key, region): seconds
            for key, job in (jobs if self._job_details else ())
            for region, seconds in longest_regions(job, self._engine.signals).items()
        }
        yield gauge("rankwatch_region_seconds", "CPU time of one pass through a region.", regions, *_LABELS, "region")

    def _partial_jobs(self) -> dict[tuple[str, str], Job]:
        """Those with the most ranks here, and of equals the oldest."""
        partial = [job for job in self._engine.jobs.values() if len(job.ranks) < job.size]
        chosen = sorted(partial, key=lambda job: -len(job.ranks))[:MAX_JOBS]
        launches = {job.launch: job for job in reversed(chosen)}.values()  # a user can give two jobs one name
        return {(job.job_id, job.step or ""): job for job in launches}


def _stalled_ranks(standstill: Standstill) -> dict[str, int]:
    activities = Counter(position.activity for position in standstill.positions.values() if standstill.is_long)
    left = activities[Activity.FINALIZED] + activities[Activity.DIED]
    states = {"waiting": standstill.waiting_ranks, "stopped": activities[Activity.STOPPED], "left": left}
    return states | {"elsewhere": activities[Activity.AWAY]}


def longest_regions(job: Job, signals: Signals) -> dict[str, float]:
    """The recent mean over the job's ranks here, by context id, which is the same on every node."""
    table = signals.regions.rows
    rows, columns = (table["seen"][job.slots] >= _SEEN).nonzero()
    settled = table[np.array(job.slots, np.int64)[rows], columns]
    ids, region_of = np.unique(settled["context"]["id"], return_inverse=True)
    seconds, counts = (np.bincount(region_of, settled[name]) for name in ("seconds", "count"))
    longest = [at for at in np.argsort(-seconds)[:MAX_REGIONS_A_JOB] if seconds[at] > _MAIN_SHARE * seconds.sum()]
    return {f"{ids[at]:016x}": float(seconds[at] / counts[at]) for at in longest}
