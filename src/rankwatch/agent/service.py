"""The node service: ticks until it is told to stop, and passes on what the engine says."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from socket import SOCK_NONBLOCK, SOCK_STREAM, socketpair
from socket import socket as SocketType
from typing import Any

from rankwatch.agent.access import Access
from rankwatch.agent.health import Health
from rankwatch.agent.hidden_jobs import HiddenJobs
from rankwatch.agent.job_ends.earlier_faults import EarlierFaults
from rankwatch.agent.job_ends.fingerprinting import Fingerprinting
from rankwatch.agent.job_ends.ipm_folder import IpmFolder
from rankwatch.agent.job_ends.unwatched import UnwatchedJobs
from rankwatch.agent.loop import ticks
from rankwatch.agent.metrics.codes import CodeMetrics
from rankwatch.agent.metrics.detection import DetectionMetrics
from rankwatch.agent.metrics.jobs import JobMetrics
from rankwatch.agent.metrics.server import MetricsServer, Source
from rankwatch.agent.publishing.publisher import Publisher
from rankwatch.agent.settings.config import Config
from rankwatch.agent.settings.model_file import ModelFile
from rankwatch.agent.settings.reconfiguring import Reconfiguring
from rankwatch.agent.sinks.dispatch import Dispatch, Message, Sink
from rankwatch.agent.sinks.handover import Handover
from rankwatch.agent.sinks.history import HistorySink
from rankwatch.agent.sinks.job_folder import JobFolderSink
from rankwatch.agent.sinks.judge import JudgeSink
from rankwatch.agent.sinks.log import LogSink
from rankwatch.agent.sinks.trace_samples import TraceSamples
from rankwatch.agent.sinks.usual_speed import UsualSpeeds
from rankwatch.agent.so_far import SoFar
from rankwatch.agent.status_writer import StatusWriter
from rankwatch.agent.upkeep import sd_notify
from rankwatch.agent.upkeep.folders import StateFolder
from rankwatch.agent.upkeep.logs import LogStream
from rankwatch.agent.upkeep.ports import Port
from rankwatch.agent.upkeep.repairs import Repairs
from rankwatch.agent.users import UserNames, policy_of
from rankwatch.agent.watcher import Watcher
from rankwatch.background import Background
from rankwatch.boundary import Component
from rankwatch.detect.engine import Output
from rankwatch.log import log
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS, Beat
from rankwatch.records.node_summary import NodeSummary
from rankwatch.records.profile import JobEnd
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.sources.processes.tasks import TaskSensor
from rankwatch.sources.shims import raise_descriptor_limit
from rankwatch.store.code_models import CODE_MODELS
from rankwatch.store.history import Past
from rankwatch.store.models import load_model

_RECONNECT_SECONDS = 3.0  # for subscribers to come back, before they hear what became of the last daemon's alerts
_DOZE_AFTER_SECONDS = 30.0  # without a job or a problem
_DOZING_BEATS = 6  # between two full ones, which feed the watchdog within half of its time


@dataclass(frozen=True, slots=True)
class Setup:
    """What the command has made before the service's modules are loaded."""

    config: Config
    read_config: Callable[[], Config]
    state: StateFolder | None
    repairs: Repairs
    log: LogStream


def serve(setup: Setup) -> None:
    raise_descriptor_limit()
    with ExitStack() as stack:
        service = _Service(setup, lambda part: stack.enter_context(closing(part)))
        name = service.run()
        signal.set_wakeup_fd(-1)
    log.info("stopped", signal=name)


def _ring(alarm: SocketType) -> None:
    with suppress(OSError):  # it is ringing already, or the daemon is leaving
        alarm.send(b"\0")


class _Service:
    def __init__(self, setup: Setup, keep: Callable[[Any], Any]) -> None:
        """`keep` sees to it that a part is closed."""
        self._config = config = setup.config
        self._escaped: deque[BaseException | None] = deque()  # from other threads
        threading.excepthook = lambda failure: self._escaped.append(failure.exc_value)
        self._model = keep(ModelFile(config.model, partial(load_model, method=config.method), self._escaped.append))
        self._codes = keep(ModelFile(config.code_model, CODE_MODELS.load, self._escaped.append))
        socket, helper = Path(config.socket), Path(config.helper_socket)
        self._watcher: Watcher = keep(Watcher(socket, config.detection(), self._model.current(), helper=helper))
        self._engine = self._watcher.engine
        self._boundary = boundary = self._engine.boundary
        os.umask(0o077)  # only now, since the socket's folders and the compiled kernels are for all users
        access = Access(config.admin_group, boundary, hidden := HiddenJobs(boundary))
        patient = sd_notify.is_service()  # by hand, a port that is in use is more likely a slip
        self._publishing: Port[Publisher] = Port(
            "subscribers", lambda: keep(Publisher(config.publish, *config.curve_paths(), access)), patient
        )
        self._stores: list[Background[Any]] = []
        self._health = Health(
            Reconfiguring(config, setup.read_config, boundary),
            {"faults": self._model, "codes": self._codes},
            self._stores,
            self._watcher,
            setup.log,
            setup.repairs,
        )
        details = config.job_details_in_metrics
        detection = DetectionMetrics(self._engine, lambda: not details and hidden())
        self._code_metrics = CodeMetrics(details, hidden)
        self._code_metrics.model = self._codes.current()
        self._metrics: dict[str, DetectionMetrics | CodeMetrics | JobMetrics] = {
            "detection": detection,
            "code": self._code_metrics,
            "job": JobMetrics(self._engine, details),
        }
        self._open_sinks(setup, keep, access)
        self._open_sensors(setup, keep)
        self._signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _frame: self._signals.append(received))
        self._alarm, ringer = map(keep, socketpair(type=SOCK_STREAM | SOCK_NONBLOCK))
        signal.set_wakeup_fd(ringer.fileno())
        self._tasks: TaskSensor | None = None
        if config.scheduler_jobs and config.proc_sampling:
            self._tasks = TaskSensor(boundary, self._unwatched.marks, partial(_ring, ringer))
            self._watcher.sensors.append(self._tasks)
        self._brisk_until = self._next_beat = 0.0
        self._active_at, self._seen = time.monotonic(), self._jobs_seen()
        self._stopped_by: str | None = None
        sources: dict[str, Source] = {**self._metrics, "health": self._health}
        self._serving: Port[MetricsServer] = Port(
            "metrics", lambda: keep(MetricsServer(*config.metrics_address(), boundary, sources)), patient
        )
        self._health.others |= {"subscribers": self._publishing, "metrics": self._serving}

    def _open_sinks(self, setup: Setup, keep: Callable[[Any], Any], access: Access) -> None:
        config, boundary, repairs = setup.config, self._boundary, setup.repairs
        storing: list[HistorySink | JobFolderSink | TraceSamples | UsualSpeeds] = []
        self._history = HistorySink(setup.state, config, boundary) if setup.state else None
        if self._history:
            storing.append(self._history)
        if setup.state:
            storing.append(speeds := UsualSpeeds(setup.state, self._engine))
            self._watcher.sensors.append(speeds)
        self._handover: Handover | None = keep(Handover(setup.state, self._engine)) if setup.state else None
        self._shared = JobFolderSink(Path(config.job_folder), config, boundary, repairs) if config.job_folder else None
        if self._shared:
            storing.append(self._shared)
        if config.trace_folder:
            storing.append(samples := TraceSamples(Path(config.trace_folder), config, self._engine, repairs))
            self._watcher.recorders.append(samples)
        self._stores += [keep(sink).store for sink in storing]
        past = self._history.past if self._history else Past()
        self._past, self._left_open, earlier = past, past.left_open, EarlierFaults(past)
        self._users, self._fingerprinting = UserNames(boundary), Fingerprinting(self._codes, policy_of(config))
        self._so_far = SoFar(self._engine, self._users.of)
        self._status: StatusWriter = keep(
            StatusWriter(
                config, self._addresses, self._engine, self._health, self._users, past, earlier, access, self._so_far
            )
        )
        steps = {
            "user_names": self._users.add_to,
            "earlier_faults": earlier.add_to,
            "fingerprint": self._fingerprinting.add_to,
        }
        sinks: dict[str, Sink] = {
            **{sink.store.name: sink.emit for sink in storing},
            "status": self._status.emit,
            **{f"{name}_counts": metrics.emit for name, metrics in self._metrics.items()},
            "subscribers": self._publish,
            "log": LogSink().emit,
        }
        self._judge: JudgeSink | None = None
        if config.judge:
            handle_request = self._watcher.report_to_judge()
            self._judge = judge = keep(JudgeSink(config, handle_request, setup.state, boundary))
            sinks["judge"] = judge.emit
            judge.close_left_open(past.left_open)
            self._stores.append(judge.store)
            self._health.others["judge"] = judge
        self._send = Dispatch(boundary, steps, sinks).send
        peers = {name: sink for name, sink in sinks.items() if name in ("subscribers", "judge")}
        self._send_to_peers = Dispatch(boundary, {}, peers).send

    def _open_sensors(self, setup: Setup, keep: Callable[[Any], Any]) -> None:
        config = setup.config
        self._unwatched = UnwatchedJobs(Path(config.socket), config.host, setup.repairs)
        self._health.others["slurm_marks"] = self._unwatched
        for end in self._past.ends:
            self._unwatched.heard(end.uid, end.job_id)
        self._ipm: IpmFolder | None = None
        if config.ipm_folder and setup.state:
            ipm = keep(IpmFolder(Path(config.ipm_folder), setup.state, config.host, self._boundary))
            self._ipm = ipm
            self._stores.append(ipm.reader)

    def run(self) -> str | None:
        """Returns the name of the signal that stopped it, if one did."""
        self._do(Component.SINK, self._status.write)
        publish, metrics = self._addresses()
        addresses = {"socket": self._config.socket, "publish": publish, "metrics": metrics}
        log.info("ready", **addresses, model=self._engine.model.checksum)
        sd_notify.notify("READY=1")
        began = time.monotonic()
        for outputs in ticks(self._watcher, self._goes_on, self._rest):
            self._pass_on(outputs)
            self._health.loop_turned = now = time.monotonic()
            if now >= self._next_beat:
                self._next_beat = now + HEARTBEAT_SECONDS
                self._beat()
                if folder := self._folder_that_needs_systemd():
                    log.error("restarting", reason=f"{folder} was deleted, and only systemd can make it again")
                    break
            if self._left_open and now - began >= _RECONNECT_SECONDS:
                self._close_left_open()
        sd_notify.notify("STOPPING=1")
        self._close_left_open()
        self._do(Component.SENSOR, self._close_alerts)
        return self._stopped_by

    def _publish(self, message: Message) -> None:
        if publisher := self._publishing.server:
            publisher.emit(self._config.host, message)

    def _addresses(self) -> tuple[str, str]:
        publisher, server = self._publishing.server, self._serving.server
        return (
            publisher.endpoint if publisher else self._config.publish,
            server.address if server else self._config.metrics,
        )

    def _do(self, component: Component, duty: Callable[[], None]) -> None:
        with self._boundary.around(component, duty.__qualname__):
            duty()

    def _goes_on(self) -> bool:
        while self._signals:
            if (number := self._signals.pop(0)) != signal.SIGHUP:
                self._stopped_by = signal.Signals(number).name
                return False
            self._health.config.request()
            self._brisk_until = time.monotonic() + 1  # a thread reads the file
        return True

    def _rest(self) -> None:
        now, alarm = time.monotonic(), self._alarm.fileno()
        seconds = 0.05 if now < self._brisk_until else self._next_beat - now
        dozing, self._status.pause_seconds = self._status.pause_seconds > 0, 0.0
        for beats_left in range(_DOZING_BEATS if dozing else 0, -1, -1):
            if dozing and self._tasks:
                self._tasks.doze()
            if self._watcher.rest(seconds, alarm) or not beats_left:
                break
            self._send_to_peers([Beat(0, [])])
            self._health.loop_turned = time.monotonic()
            seconds, self._next_beat = HEARTBEAT_SECONDS, self._health.loop_turned + HEARTBEAT_SECONDS
        with suppress(BlockingIOError):
            self._alarm.recv(4096)
        self._do(Component.SENSOR, self._reload)

    def _may_doze(self, now: float) -> bool:
        """On a node that has long been idle, most beats are only for the subscribers and the judge."""
        if self._engine.jobs or self._engine.accounts.scheduled:
            return False
        return now - max(self._active_at, self._brisk_until) > _DOZE_AFTER_SECONDS and not self._health.problems()

    def _pass_on(self, outputs: list[Output]) -> None:
        self._send(outputs)
        for end in outputs:
            if isinstance(end, JobEnd):
                with self._boundary.around(Component.SENSOR, "unwatched"):
                    self._unwatched.heard(end.uid, end.job_id)
        self._do(Component.JOB, self._send_so_far)
        if self._ipm:
            self._do(Component.SENSOR, self._take_ipm_logs)
        if any(not isinstance(one, NodeSummary) for one in outputs) or self._seen != self._jobs_seen():
            self._active_at, self._seen = time.monotonic(), self._jobs_seen()
            self._do(Component.SINK, self._status.write)
        while self._escaped:
            if isinstance(escaped := self._escaped.popleft(), Exception):
                self._boundary.contain(escaped, Component.SENSOR, "thread")

    def _jobs_seen(self) -> tuple[int, int]:
        return self._engine.jobs_seen, self._engine.accounts.scheduled.seen

    def _send_so_far(self) -> None:
        if self._judge and self._engine.jobs:
            self._judge.listen()
        ends = self._so_far.step()
        if self._handover and (launches := [end for end in ends if isinstance(end, JobEnd)]):
            self._handover.note_so_far(launches)
        for end in ends:
            if self._shared:
                self._shared.note_so_far(end)
            if self._judge and isinstance(end, ScheduledJob):
                self._judge.note_so_far(end)

    def _reload(self) -> None:
        self._engine.model, self._code_metrics.model = self._model.current(), self._codes.current()
        for config, policy in self._health.config.collect():
            self._fingerprinting.policy = policy
            if self._history:
                self._history.config = config
            self._engine.reconfigure(config.detection())
            log.info("config_reloaded", needing_restart=self._health.config.needing_restart)

    def _take_ipm_logs(self) -> None:
        assert self._ipm
        self._code_metrics.logs_refused = self._ipm.refusals
        self._send(self._ipm.collect())

    def _beat(self) -> None:
        self._do(Component.SINK, self._publishing.retry)
        self._do(Component.SINK, self._serving.retry)
        self._do(Component.SINK, self._send_beat)
        self._do(Component.SENSOR, self._find_unwatched)
        self._do(Component.SENSOR, self._health.note_rebinds)
        self._do(Component.SINK, self._fingerprinting.log_unknown_codes)
        if self._ipm:
            self._do(Component.SENSOR, self._ipm.reader.poke)
        self._status.pause_seconds = _DOZING_BEATS * HEARTBEAT_SECONDS * self._may_doze(time.monotonic())
        self._do(Component.SINK, self._status.write)
        sd_notify.notify("WATCHDOG=1")

    def _send_beat(self) -> None:
        self._send([Beat(len(self._engine.jobs), self._engine.open_alerts())])

    def _find_unwatched(self) -> None:
        for job in self._engine.jobs.values():
            self._unwatched.heard(job.uid, job.job_id)
        self._send(self._unwatched.collect())

    def _folder_that_needs_systemd(self) -> Path | None:
        """The unit's sandbox does not let the daemon make these, so it stops, and systemd starts it again."""
        if self._watcher.socket_problem and sd_notify.is_gone("RUNTIME_DIRECTORY", Path(self._config.socket).parent):
            return Path(self._config.socket).parent
        failing = self._history and self._history.store.problem
        if failing and self._config.state and sd_notify.is_gone("STATE_DIRECTORY", Path(self._config.state)):
            return Path(self._config.state)
        return None

    def _close_left_open(self) -> None:
        alerts, self._left_open = self._left_open, []
        self._send(alerts)

    def _close_alerts(self) -> None:
        self._send(self._watcher.close_alerts())
