"""The node service: ticks until it is told to stop, and passes on what the detector says."""

import signal
import time
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec
import structlog

from rankwatch.daemon.config import Config
from rankwatch.daemon.ingest import raise_descriptor_limit
from rankwatch.daemon.metrics import Metrics, MetricsServer
from rankwatch.daemon.publisher import Publisher
from rankwatch.daemon.reloading import ModelFile
from rankwatch.daemon.watcher import Watcher
from rankwatch.detect.detector import Output, Rejected
from rankwatch.records.alert import Alert
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS
from rankwatch.records.profile import JobEnd

_IDLE_SECONDS = 0.5
_REJECTION_LOG_SECONDS = 10.0

log = structlog.get_logger()


class _Outlets:
    def __init__(self, publisher: Publisher, metrics: Metrics) -> None:
        self._publisher = publisher
        self._metrics = metrics
        self._quiet_until = 0.0

    def send(self, outputs: list[Output]) -> None:
        for output in outputs:
            match output:
                case Alert():
                    self._metrics.note(output)
                    self._publisher.alert(output)
                    log.warning("fault", **msgspec.to_builtins(output))
                case JobEnd():
                    self._publisher.job_end(output)
                    log.info("job_end", **{k: v for k, v in msgspec.to_builtins(output).items() if k != "profile"})
                case Rejected() if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _REJECTION_LOG_SECONDS
                    log.warning("batch_rejected", **msgspec.to_builtins(output))


def serve(config: Config) -> None:
    raise_descriptor_limit()
    with ExitStack() as stack:
        model_file = stack.enter_context(
            closing(ModelFile(Path(config.model) if config.model else None, config.method))
        )
        model = model_file.current()
        watcher = stack.enter_context(closing(Watcher(Path(config.socket), config.detection(), model)))
        publisher = stack.enter_context(closing(Publisher(config.publish)))
        metrics = Metrics(watcher.detector)
        stop_signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _frame: stop_signals.append(received))
        server = stack.enter_context(closing(MetricsServer(*config.metrics_address(), metrics)))
        log.info(
            "ready", socket=config.socket, publish=publisher.endpoint, metrics=server.address, model=model.checksum
        )

        outlets, next_heartbeat = _Outlets(publisher, metrics), 0.0
        while not stop_signals:
            watcher.detector.model, metrics.models_refused = model_file.current(), model_file.refusals
            outlets.send(watcher.step(_IDLE_SECONDS))
            if time.monotonic() >= next_heartbeat:
                next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                publisher.heartbeat(config.host, len(watcher.detector.jobs), watcher.detector.open_alerts())
        outlets.send(watcher.close_alerts())
    log.info("stopped", signal=signal.Signals(stop_signals[0]).name)
