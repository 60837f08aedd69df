"""The node service: ticks until it is told to stop, and passes on what the detector says."""

import signal
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import structlog

from rankwatch.daemon.config import Config
from rankwatch.daemon.ingest import raise_descriptor_limit
from rankwatch.daemon.ipm_folder import IpmFolder
from rankwatch.daemon.metrics import Metrics, MetricsServer
from rankwatch.daemon.outlets import Outlets
from rankwatch.daemon.publisher import Publisher
from rankwatch.daemon.reloading import ModelFile
from rankwatch.daemon.watcher import Watcher
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS
from rankwatch.store.code_models import CODE_MODELS
from rankwatch.store.models import load_model

_IDLE_SECONDS = 0.5

log = structlog.get_logger()


def serve(config: Config) -> None:
    raise_descriptor_limit()
    with ExitStack() as stack:
        model_file = stack.enter_context(closing(ModelFile(config.model, partial(load_model, method=config.method))))
        code_file = stack.enter_context(closing(ModelFile(config.code_model, CODE_MODELS.load)))
        model = model_file.current()
        watcher = stack.enter_context(closing(Watcher(Path(config.socket), config.detection(), model)))
        publisher = stack.enter_context(closing(Publisher(config.publish)))
        metrics = Metrics(watcher.detector)
        metrics.codes.model = code_file.current()
        outlets, ipm = Outlets(publisher, metrics, code_file, config.policy()), None
        if config.ipm_folder and config.state:
            ipm = stack.enter_context(closing(IpmFolder(Path(config.ipm_folder), Path(config.state), config.host)))
        stop_signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _frame: stop_signals.append(received))
        server = stack.enter_context(closing(MetricsServer(*config.metrics_address(), metrics)))
        log.info(
            "ready", socket=config.socket, publish=publisher.endpoint, metrics=server.address, model=model.checksum
        )

        next_heartbeat = 0.0
        while not stop_signals:
            watcher.detector.model, metrics.codes.model = model_file.current(), code_file.current()
            metrics.models_refused = model_file.refusals + code_file.refusals
            outlets.send(watcher.step(_IDLE_SECONDS))
            if ipm:
                outlets.send(ipm.collect())
                metrics.codes.logs_refused = ipm.refusals
            if time.monotonic() >= next_heartbeat:
                next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                publisher.heartbeat(config.host, len(watcher.detector.jobs), watcher.detector.open_alerts())
        outlets.send(watcher.close_alerts())
    log.info("stopped", signal=signal.Signals(stop_signals[0]).name)
