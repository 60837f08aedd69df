"""The node service: ticks until it is told to stop, and passes on what the detector says."""

import gc
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from socket import SOCK_NONBLOCK, SOCK_STREAM, socketpair
from typing import Any

import structlog

from rankwatch.daemon.archive import Archive
from rankwatch.daemon.background import Background
from rankwatch.daemon.config import Config
from rankwatch.daemon.health import Health
from rankwatch.daemon.ingest import raise_descriptor_limit
from rankwatch.daemon.ipm_folder import IpmFolder
from rankwatch.daemon.metrics import Metrics, MetricsServer
from rankwatch.daemon.notice import Notice
from rankwatch.daemon.notify import notify
from rankwatch.daemon.outlets import Outlets
from rankwatch.daemon.publisher import Publisher
from rankwatch.daemon.reconfiguring import Reconfiguring
from rankwatch.daemon.reloading import ModelFile
from rankwatch.daemon.trace_samples import TraceSamples
from rankwatch.daemon.unwatched import UnwatchedJobs
from rankwatch.daemon.users import UserNames, policy_of
from rankwatch.daemon.watcher import Watcher
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS
from rankwatch.records.profile import JobEnd
from rankwatch.store.code_models import CODE_MODELS
from rankwatch.store.models import load_model

_RECONNECT_SECONDS = 3.0  # for subscribers to come back, before they hear what became of the last daemon's alerts

log = structlog.get_logger()


def serve(config: Config, read_config: Callable[[], Config]) -> None:
    raise_descriptor_limit()
    with ExitStack() as stack:
        service = _Service(config, read_config, lambda part: stack.enter_context(closing(part)))
        gc.freeze()  # or each full collection would walk through numba
        name = service.run()
        signal.set_wakeup_fd(-1)
    log.info("stopped", signal=name)


class _Service:
    def __init__(self, config: Config, read_config: Callable[[], Config], keep: Callable[[Any], Any]) -> None:
        """`keep` sees to it that a part is closed."""
        self._config = config
        self._model = keep(ModelFile(config.model, partial(load_model, method=config.method)))
        self._codes = keep(ModelFile(config.code_model, CODE_MODELS.load))
        socket, helper = Path(config.socket), Path(config.helper_socket)
        self._watcher: Watcher = keep(Watcher(socket, config.detection(), self._model.current(), helper=helper))
        self._detector = self._watcher.detector
        key, clients = (Path(path) if path else None for path in (config.curve_key, config.curve_clients))
        self._publisher: Publisher = keep(Publisher(config.publish, key, clients))
        self._archive: Archive = keep(Archive(config))
        self._metrics = Metrics(self._detector)
        self._metrics.codes.model = self._codes.current()
        self._outlets = Outlets(
            self._publisher, self._metrics, self._archive, UserNames(), self._codes, policy_of(config)
        )
        self._unwatched = UnwatchedJobs(socket, config.host)
        for end in self._archive.recent_ends:
            self._unwatched.heard(end.uid, end.job_id)
        self._ipm: IpmFolder | None = None
        if config.ipm_folder and config.state:
            self._ipm = keep(IpmFolder(Path(config.ipm_folder), Path(config.state), config.host))
        stores: list[Background[Any]] = [*self._archive.stores]
        if config.trace_folder:
            samples = TraceSamples(Path(config.trace_folder), config, self._detector)
            self._watcher.on_input = samples.take
            stores.append(keep(samples.store))
        self._health = Health(Reconfiguring(config, read_config), {"faults": self._model, "codes": self._codes}, stores)
        self._signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _frame: self._signals.append(received))
        self._alarm, ringer = map(keep, socketpair(type=SOCK_STREAM | SOCK_NONBLOCK))
        signal.set_wakeup_fd(ringer.fileno())
        self._brisk_until = 0.0
        self._address: str = keep(MetricsServer(*config.metrics_address(), self._metrics, self._health)).address
        self._notice: Notice = keep(
            Notice(config, self._publisher.endpoint, self._address, self._detector, self._outlets, self._health)
        )

    def run(self) -> str:
        """Returns the name of the signal that stopped it."""
        self._notice.post()
        addresses = {"socket": self._config.socket, "publish": self._publisher.endpoint, "metrics": self._address}
        log.info("ready", **addresses, model=self._detector.model.checksum)
        notify("READY=1")
        began = next_beat = time.monotonic()
        while not (stop := self._take_signals()):
            self._turn(max(next_beat - time.monotonic(), 0))
            self._health.loop_turned = now = time.monotonic()
            if now >= next_beat:
                next_beat = now + HEARTBEAT_SECONDS
                self._beat()
            if self._archive.left_open and now - began >= _RECONNECT_SECONDS:
                self._close_left_open()
        notify("STOPPING=1")
        self._close_left_open()
        self._outlets.send(self._watcher.close_alerts())
        return stop

    def _take_signals(self) -> str | None:
        while self._signals:
            if (number := self._signals.pop(0)) != signal.SIGHUP:
                return signal.Signals(number).name
            with suppress(BlockingIOError):
                self._alarm.recv(4096)
            self._health.config.request()
            self._brisk_until = time.monotonic() + 1  # a thread reads the file
        return None

    def _turn(self, idle_seconds: float) -> None:
        self._watcher.rest(0.05 if time.monotonic() < self._brisk_until else idle_seconds, self._alarm.fileno())
        for config, policy in self._health.config.collect():
            self._archive.config, self._outlets.policy = config, policy
            self._detector.reconfigure(config.detection())
            log.info("config_reloaded", needing_restart=self._health.config.needing_restart)
        self._detector.model, self._metrics.codes.model = self._model.current(), self._codes.current()
        jobs_seen = self._detector.jobs_seen
        outputs = self._watcher.step(0)
        self._outlets.send(outputs)
        for end in outputs:
            if isinstance(end, JobEnd):
                self._unwatched.heard(end.uid, end.job_id)
        if self._ipm:
            self._outlets.send(self._ipm.collect())
            self._metrics.codes.logs_refused = self._ipm.refusals
        if outputs or jobs_seen != self._detector.jobs_seen:
            self._notice.post()

    def _beat(self) -> None:
        jobs, alerts = self._detector.jobs.values(), list(map(self._outlets.with_user, self._detector.open_alerts()))
        self._publisher.heartbeat(self._config.host, len(jobs), alerts)
        self._archive.keep_up(alerts)
        self._metrics.jobs.update()
        for job in jobs:
            self._unwatched.heard(job.uid, job.job_id)
        self._outlets.send(self._unwatched.collect())
        self._notice.post()
        notify("WATCHDOG=1")

    def _close_left_open(self) -> None:
        alerts, self._archive.left_open = self._archive.left_open, []
        self._outlets.send(alerts)
