"""A thread that loses time: to another task on its core, to a disk, or by computing slower. One method finds them all.

The cause `node` is only a suspicion here. `second_sign` decides whether it stands.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from rankwatch.detect import suspicion, tracks
from rankwatch.detect.finder import NOTHING, Finder, NodeView
from rankwatch.detect.labels import CORE, DISK, INTERRUPTS, LABELS, LATE, SHARED_CORE, TRACKS
from rankwatch.observe import observables as by
from rankwatch.observe.constants import FAULT_SHARE, LEAST_SHARE, LONG_GAP_SECONDS, SUBSTANTIAL_SHARE
from rankwatch.observe.speed import REQUEST_SPIN_SECONDS
from rankwatch.observe.state.jobs import Job
from rankwatch.observe.state.threads import Thread
from rankwatch.records.alert import Cause, Kind, Reason
from rankwatch.records.finding import CoreLoss, Finding, Requests
from rankwatch.records.inputs import ROAMING
from rankwatch.records.settings import DetectionSettings


def _limits(settings: DetectionSettings) -> Any:
    """By track."""
    core = settings.max_gap_seconds, FAULT_SHARE, settings.min_lost_seconds
    disk, speed = (LONG_GAP_SECONDS, FAULT_SHARE, 0), (LONG_GAP_SECONDS, LEAST_SHARE, 0)
    return np.array([core, disk, speed, speed], tracks.LIMITS)


class Slowdowns(Finder):
    def __init__(self, node: NodeView) -> None:
        super().__init__(node)
        self.tracks = node.threads.new_table(tracks.TRACK, TRACKS)
        self.verdicts = np.zeros(0, by.VERDICT)  # of this tick's observations, and then unused rows
        self._ended = np.zeros(0, tracks.TRACK)
        self._suspicions = node.threads.new_table(suspicion.SUSPICION)
        self._limits = node.settings, _limits(node.settings)
        self._latest: dict[object, Finding] = {}  # by key
        self._found: dict[Job, list[tuple[Thread, Any, bool]]] = {}  # with each track, and whether it has ended

    def label(self) -> Iterable[Job]:
        node, model, rows = self.node, self.node.model.slowdowns, self.tracks.rows
        observations = node.signals.observations
        # An interval that ends was open before, or has had one of these observations in its track.
        most_ended = len(observations) + np.count_nonzero(rows["interval"]["state"])
        if len(self.verdicts) < len(observations) or len(self._ended) < most_ended:
            self.verdicts, self._ended = np.zeros(len(observations), by.VERDICT), np.zeros(most_ended, tracks.TRACK)
        if self._limits[0] is not node.settings:
            self._limits = node.settings, _limits(node.settings)
        count = tracks.cluster(
            observations, node.threads.table.rows, node.signals.progress.rows, rows, model.forest, model.thresholds,
            self._limits[1], node.tick.now_ns * 1e-9, self.verdicts, self._ended,
        )  # fmt: skip
        suspicion.suspect(observations, rows, self._suspicions.rows)
        confirmed = rows["interval"]["confirmed"]
        if count or self._found or confirmed.any():
            self._found = defaultdict(list)
            for ended, some in ((True, self._ended[:count]), (False, rows[confirmed])):
                for track in some:
                    thread = node.threads.by_slot[track["slot"]]
                    self._found[thread.job].append((thread, track, ended))
            keys = {_key(thread, track) for found in self._found.values() for thread, track, _ in found}
            self._latest = {key: finding for key, finding in self._latest.items() if key in keys}
        return self._found

    def findings(self, job: Job) -> list[Finding]:
        return [self._finding(*found) for found in self._found[job]]

    def wants(self) -> Requests:
        node, threads, suspicions = self.node, self.node.threads.table.rows, self._suspicions.rows
        # A culprit that works in bursts is only caught by scanning between them too.
        contended = node.signals.waits.rows["contended"] | self.tracks.rows["interval"]["confirmed"][:, CORE]
        slow = suspicions["hardware_until"] > node.tick.now_ns * 1e-9
        if not (contended | slow | suspicions["probe"]).any():
            return NOTHING
        slots = contended.nonzero()[0].tolist() if node.settings.proc_sampling else []
        cores = [self._cpus(node.threads.by_slot[slot], int(threads[slot]["cpu"])) for slot in slots]
        siblings = [node.signals.busy_siblings.get(slot, ()) for slot in slow.nonzero()[0].tolist()]
        return Requests(
            contended_cpus=frozenset[int]().union(*cores, *siblings),
            slow_cpus=frozenset(threads["cpu"][slow].tolist()) - {-1},
            extended_probes=frozenset(threads["pid"][suspicions["probe"]].tolist() if node.settings.probes else ()),
        )

    def _finding(self, thread: Thread, track: Any, ended: bool) -> Finding:
        _, _, _, start, end, _, lost = track["interval"].item()
        key, label = _key(thread, track), LABELS[track["label"]]
        finding = self._latest.get(key)
        if not finding or end > finding.end:
            cpu, before = int(self.node.threads.table.rows[thread.slot]["cpu"]), finding
            finding = Finding(
                kind=Kind.STALLED, cause=Cause.IO, key=key, victims=(thread.victim,), start=start, end=end,
                lost_seconds=lost, cpu=cpu if cpu >= 0 else None, abnormality=float(track["event_abnormality"]),
                regions=before.regions if before else (),
            )  # fmt: skip
            if label.track != DISK:
                finding = (self._taken if label.track == CORE else self._slow)(finding, thread, track)
        self._latest[key] = finding
        small = label.track == CORE and lost < self.node.settings.min_lost_seconds
        return replace(finding, ended=ended, tentative=small)

    def _taken(self, finding: Finding, thread: Thread, track: Any) -> Finding:
        windows, cpus = self.node.signals.windows.rows[thread.slot], self._cpus(thread, finding.cpu)
        return replace(
            finding,
            kind=Kind.TAKEN,
            cause=Cause.UNKNOWN,
            regions=(thread.region(windows["hit"]),) if windows["hit_seconds"] else finding.regions,
            core_loss=CoreLoss(cpus, self._roams(thread), float(track["amounts"][by.ASLEEP])),
        )

    def _slow(self, finding: Finding, thread: Thread, track: Any) -> Finding:
        signals, label, amounts = self.node.signals, LABELS[track["label"]], track["amounts"].tolist()
        ratios, probed = 1 + track["values"] / amounts[by.SECONDS], amounts[by.SPUN] + amounts[by.GAP_SECONDS]
        slowdown = amounts[by.COMPUTED] / max(amounts[by.COMPUTED] - finding.lost_seconds, 1e-9)
        measurements = {"slowdown": slowdown}
        if label.measurement:
            measurements[label.measurement] = float(ratios[[label.sign, max(label.alone, label.sign)]].max())
        elif track["label"] == INTERRUPTS and probed:
            measurements |= {"gap_share": amounts[by.GAP_SECONDS] / probed, "gaps_a_second": amounts[by.GAPS] / probed}
        elif label.reason is Reason.PAGING:
            measurements["page_faults_a_second"] = amounts[by.PAGE_FAULTS] / amounts[by.SECONDS]
        # The job is blamed only if something shows that its core has kept its speed.
        explaining = slowdown**SUBSTANTIAL_SHARE
        by_counters = 2 * amounts[by.COUNTED] > amounts[by.SECONDS] and ratios[by.REGION_TIME] < explaining
        spun_enough = amounts[by.SPUN] >= REQUEST_SPIN_SECONDS
        by_probes = spun_enough and probed / amounts[by.SPUN] < explaining
        late = track["label"] == LATE
        own, slowest = late and (by_counters or by_probes), signals.slowest_region(thread)
        return replace(
            finding,
            kind=Kind.OWN_WORK if own else Kind.SLOW,
            cause=Cause.OWN_JOB if own else Cause.UNKNOWN if late else Cause.NODE,
            reason=label.reason,
            measurements=measurements,
            regions=(slowest,) if slowest else finding.regions,
            busy_siblings=signals.busy_siblings.get(thread.slot, frozenset())
            if track["label"] == SHARED_CORE
            else frozenset(),
        )

    def _roams(self, thread: Thread) -> bool:
        return bool(self.node.signals.waits.rows[thread.slot]["flags"] & ROAMING)

    def _cpus(self, thread: Thread, cpu: int | None) -> set[int]:
        """Where its culprit may be."""
        return {-1 if cpu is None else cpu, *(thread.job.cores if self._roams(thread) else ())}


def _key(thread: Thread, track: Any) -> tuple[int, int, float]:
    return thread.tid, LABELS[track["label"]].track, round(float(track["interval"]["start"]), 3)
