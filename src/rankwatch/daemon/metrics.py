"""The Prometheus metrics. A scrape runs on the server's thread, and only reads."""

import itertools
import math
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

from rankwatch.daemon.code_metrics import CodeMetrics
from rankwatch.detect.detector import Detector
from rankwatch.records.alert import CAUSES, SEVERITIES, TYPES, Alert
from rankwatch.records.errors import RankwatchError

MAX_FAULT_SERIES = 100
FAULT_SERIES_SECONDS = 600.0


class Metrics(Collector):
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        # Prometheus sees no increase in a counter that is born at 1.
        self._faults = dict.fromkeys(itertools.product(TYPES, CAUSES, SEVERITIES), 0)
        self._lost_seconds = 0.0
        self.models_refused = 0
        self.codes = CodeMetrics()
        self._recent: dict[str, tuple[Alert, float]] = {}  # by id, with the time at which it expires

    def note(self, alert: Alert) -> None:
        expires = math.inf
        if alert.state == "closed":
            self._faults[alert.type, alert.cause, alert.severity] += 1
            self._lost_seconds += alert.lost_seconds
            expires = time.monotonic() + FAULT_SERIES_SECONDS
        self._recent[alert.id] = (alert, expires)
        if len(self._recent) > MAX_FAULT_SERIES:
            del self._recent[min(self._recent, key=lambda key: self._recent[key][1])]

    def collect(self) -> Iterator[Metric]:
        tally = self._detector.tally
        faults = CounterMetricFamily("rankwatch_faults", "Alerts that closed.", labels=["type", "cause", "severity"])
        for labels, count in self._faults.items():
            faults.add_metric(labels, count)
        yield faults
        yield self._fault_info()
        yield CounterMetricFamily(
            "rankwatch_lost_seconds", "Time that ranks lost to closed faults.", self._lost_seconds
        )
        yield CounterMetricFamily("rankwatch_events", "Events received, folded ones too.", tally.events)
        yield CounterMetricFamily(
            "rankwatch_events_dropped", "Events that a shim could not send.", tally.events_dropped
        )
        yield CounterMetricFamily("rankwatch_events_shed", "Events received but not scored.", tally.events_shed)
        rejected = CounterMetricFamily("rankwatch_batches_rejected", "Batches that were refused.", labels=["reason"])
        for reason in ("malformed", "quota"):
            rejected.add_metric([reason], tally.rejected[reason])
        yield rejected
        yield GaugeMetricFamily("rankwatch_jobs", "Runs being watched.", len(self._detector.jobs))
        yield InfoMetricFamily("rankwatch_model", "The model in force.", {"checksum": self._detector.model.checksum})
        yield CounterMetricFamily("rankwatch_models_refused", "New model files that were unsound.", self.models_refused)
        yield from self.codes.collect()

    def _fault_info(self) -> Metric:
        names = ["job_id", "rank", "type", "cause", "severity", "culprit"]
        info = GaugeMetricFamily("rankwatch_fault_info", "Open and recent alerts.", labels=names)
        now = time.monotonic()
        for labels in sorted({_labels(alert) for alert, expires in list(self._recent.values()) if expires > now}):
            info.add_metric(labels, 1)
        return info


def _labels(alert: Alert) -> tuple[str, ...]:
    rank = "" if alert.rank is None else str(alert.rank)
    return alert.job_id, rank, alert.type, alert.cause, alert.severity, alert.culprit.comm if alert.culprit else ""


class MetricsServer:
    def __init__(self, host: str, port: int, metrics: Metrics) -> None:
        registry = CollectorRegistry()
        registry.register(metrics)
        ProcessCollector(namespace="rankwatch", registry=registry)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise RankwatchError(
                f"cannot serve metrics on {host}:{port}: {error.strerror}; choose another --metrics"
            ) from None
        self.address = f"{host}:{self._server.server_port}"

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
