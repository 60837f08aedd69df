"""Admits jobs, ranks and threads within their user's quota, and forgets them when they end."""

import numpy as np

from rankwatch.observe.constants import WARM_UP_SECONDS
from rankwatch.observe.state.jobs import Job, Rank
from rankwatch.observe.state.quotas import MAX_CONTEXTS_A_USER, MAX_THREADS_A_USER, UserUsage
from rankwatch.observe.state.threads import Thread, Threads
from rankwatch.records.inputs import Position, Received
from rankwatch.records.model import Application, Model
from rankwatch.records.wire import Batch, Message


class OverQuotaError(Exception):
    """Its message names the limit."""


class Registry:
    def __init__(self) -> None:
        self.jobs: dict[tuple[int, str], Job] = {}  # by uid and run
        self.jobs_seen = 0
        self.threads = Threads()
        self.usage: dict[int, UserUsage] = {}  # by uid
        self._owners: dict[int, tuple[Job, Rank]] = {}  # by pid, which is in one run at a time

    def going_on(self, received: Received, digest: int, sequence: int) -> Thread | None:
        """The watched thread whose next batch this is, if the batch neither begins, ends nor names anything new."""
        for thread in self.threads.of_process(received.pid) if digest else ():
            if thread.digest == digest and thread.job.uid == received.uid and not thread.rank.left:
                before = thread.rank.threads.get(thread.number or 0)
                return thread if before and before.digest == digest and sequence > before.sequence else None
        return None

    def admit(self, received: Received, batch: Batch, model: Model, now_ns: int) -> tuple[Job, Rank]:
        """The sender's job and rank, which may be new."""
        message = batch.message
        job = self.jobs.get((received.uid, message.run))
        rank = job.ranks.get(received.pid) if job else None
        if job and rank and rank.is_superseded_by(batch):
            self._give_pid(job, rank, now_ns)
            rank.start_over()
        sender = rank or Rank(received.pid, message.rank, message.init_ns)
        totals = sender.more_totals(batch)
        if totals or not job or not rank:
            used = self.usage.get(received.uid) or UserUsage()
            if excess := used.excess(not job, not rank, totals):
                raise OverQuotaError(f"its user already has {excess} here")
            job = job or self._begin_job(received, batch, model, used)
            used.ranks, used.totals = used.ranks + (not rank), used.totals + totals
            if not rank and message.spawned:
                _number_spawned(job, sender, message)
            if not rank:
                self._join(job, sender, now_ns)
        return job, sender

    def open_thread(self, job: Job, rank: Rank, tid: int, number: int | None, cpu: int) -> Thread | None:
        used = self.usage[job.uid]
        _, owner = self._owners.get(rank.pid, (None, None))
        if rank.exited or used.threads >= MAX_THREADS_A_USER or owner is not rank:
            return None
        thread = self.threads.open(job, rank, tid, number, cpu)
        used.threads += bool(thread)
        return thread

    def mark_exited(self, pid: int, now_ns: int) -> None:
        if pid in self._owners:
            _, rank = self._owners[pid]
            _mark_exited(rank, now_ns)
            self.threads.end(rank)

    def note_position(self, position: Position) -> None:
        if position.pid in self._owners:
            _, rank = self._owners[position.pid]
            rank.position, rank.position_is_newer = position, True

    def ending_threads(self) -> list[Thread]:
        slots = self.threads.table.rows["ending"].nonzero()[0].tolist()
        return [self.threads.by_slot[slot] for slot in slots if slot in self.threads.by_slot]

    def remove(self, job: Job) -> None:
        for slot in list(job.slots):
            self.close(self.threads.by_slot[slot])
        for pid in job.ranks:
            if pid in self._owners and self._owners[pid][0] is job:
                del self._owners[pid]
        del self.jobs[job.uid, job.run]
        used = self.usage[job.uid]
        used.jobs -= 1
        used.ranks -= len(job.ranks)
        used.contexts -= job.baseline.used
        used.totals -= sum(rank.totals for rank in job.ranks.values())
        if not used.jobs:
            del self.usage[job.uid]

    def _begin_job(self, received: Received, batch: Batch, model: Model, used: UserUsage) -> Job:
        message = batch.message
        application = _application_of(batch, model) if used.contexts < MAX_CONTEXTS_A_USER else None
        job = Job(
            serial=self.jobs_seen + 1,
            uid=received.uid,
            run=message.run,
            job_id=message.job_id,
            step=message.step or None,
            account=message.account or None,
            program=message.program,
            size=0 if message.spawned else message.size,
            launch=message.launch or (message.run if message.run.startswith("slurm-") else message.job_id),
            nodes=message.nodes,
            counters=tuple(message.counters),
            # Numbers from inside a container's pid namespace mean other processes here.
            launcher=message.launcher if message.pid == received.pid and message.launcher > 1 else None,
            warm_from_ns=message.end_ns + (0 if application else int(WARM_UP_SECONDS * 1e9)),
            application=application.name if application else None,
        )
        if application:
            job.baseline.add(application.baseline)
        self.jobs[job.uid, job.run], self.jobs_seen, self.usage[job.uid] = job, job.serial, used
        used.jobs += 1
        used.contexts += job.baseline.used
        return job

    def _join(self, job: Job, rank: Rank, now_ns: int) -> None:
        job.ranks[rank.pid] = rank
        other_job, other = self._owners.get(rank.pid, (job, rank))
        # Each program has its own connection, so the first batch of an earlier one can come second.
        if other_job.uid == job.uid and other.init_ns > rank.init_ns:
            _mark_exited(rank, now_ns)
        else:
            self._give_pid(job, rank, now_ns)

    def _give_pid(self, job: Job, rank: Rank, now_ns: int) -> None:
        """Whatever had it before has called exec, or has died and left its pid to be used again."""
        if rank.pid in self._owners:
            _mark_exited(self._owners[rank.pid][1], now_ns)
            self.threads.disown(rank.pid)
        self._owners[rank.pid] = job, rank

    def close(self, thread: Thread) -> None:
        self.threads.close(thread)
        self.usage[thread.job.uid].threads -= 1


def _application_of(batch: Batch, model: Model) -> Application | None:
    """The trained application that has the same counters and knows most of the batch's contexts.

    A context's id hashes module names and offsets, so a rebuilt program is rightly taken for an unknown one.
    """
    known = {
        name: np.count_nonzero(np.isin(batch.contexts["id"], application.baseline["id"]))
        for name, application in model.applications.items()
        if application.counters == tuple(batch.message.counters)
    }
    best = max(known, key=lambda name: int(known[name]), default=None)
    return model.applications[best] if best and 2 * known[best] > len(batch.contexts) else None


def _mark_exited(rank: Rank, now_ns: int) -> None:
    if not rank.left:
        rank.exited, rank.heard_ns, rank.end_ns = True, now_ns, max(rank.end_ns, now_ns)


def _number_spawned(job: Job, rank: Rank, message: Message) -> None:
    """A spawned world has a rank 0 of its own, so its ranks are numbered on from the last that the job had."""
    first = job.worlds.get(message.spawned)
    if first is None or any(other.rank == first + message.rank for other in job.ranks.values()):
        first = job.worlds[message.spawned] = job.size
        job.size = min(job.size + message.size, 2**31)
    rank.spawned_as, rank.rank = message.rank, first + message.rank
