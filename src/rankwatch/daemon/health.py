"""How the daemon's own parts are doing, as metrics and in words."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from rankwatch.daemon.background import Background
from rankwatch.daemon.reconfiguring import Reconfiguring
from rankwatch.daemon.reloading import ModelFile


@dataclass(eq=False)
class Health(Collector):
    config: Reconfiguring
    models: Mapping[str, ModelFile[Any]]
    stores: Sequence[Background[Any]]
    loop_turned: float = field(default_factory=time.monotonic)

    def problems(self) -> dict[str, str]:
        waiting = ", ".join(self.config.needing_restart)
        by_part = {
            "config": self.config.refusal or (waiting and f"a restart is needed for {waiting}"),
            **{f"{name}_model": model.problem for name, model in self.models.items()},
            **{store.name: store.problem for store in self.stores},
        }
        return {part: problem for part, problem in by_part.items() if problem}

    def collect(self) -> Iterator[Metric]:
        age = time.monotonic() - self.loop_turned
        yield GaugeMetricFamily("rankwatch_loop_age_seconds", "Since the main loop last turned.", age)
        yield GaugeMetricFamily("rankwatch_config_ok", "0 if the last reload was refused.", not self.config.refusal)
        refusals = sum(model.refusals for model in self.models.values())
        yield CounterMetricFamily("rankwatch_models_refused", "Model files that were unsound.", refusals)
        name = "rankwatch_model_modified_time_seconds"
        modified = GaugeMetricFamily(name, "When the model file in force was written.", labels=["model"])
        for name, model in self.models.items():
            if model.modified:
                modified.add_metric([name], model.modified)
        up = GaugeMetricFamily("rankwatch_store_up", "0 while it cannot be written.", labels=["store"])
        dropped = CounterMetricFamily("rankwatch_store_dropped", "Entries that it did not take.", labels=["store"])
        for store in self.stores:
            up.add_metric([store.name], not store.problem)
            dropped.add_metric([store.name], store.dropped)
        yield from (modified, up, dropped)
