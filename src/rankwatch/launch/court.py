"""The judge that `run` holds for its job, and the socket on which the helpers reach it."""

import os
from dataclasses import dataclass
from pathlib import Path

import zmq

from rankwatch.daemon.judging.bench import Bench
from rankwatch.daemon.judging.uplink import REPORT
from rankwatch.daemon.watcher import Watcher
from rankwatch.judge.private import OWN_SENDER, PrivateJudge
from rankwatch.launch.other_nodes import Briefing
from rankwatch.records.errors import RankwatchError
from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Heard
from rankwatch.records.summary import Order
from rankwatch.sensors.sensor import Sensor

_REPORTS_A_TICK = 2000


@dataclass(frozen=True, slots=True)
class Reach:
    address: str | None  # by which the other nodes reach this one; None if they are not to be watched
    model: Path | None


class Court(Sensor):
    """To the watcher it is a sensor of reports, so that a trace has them too."""

    def __init__(self, watcher: Watcher, reach: Reach) -> None:
        self._obey = watcher.report_to_judge()
        self._judge = PrivateJudge(watcher.engine, self._order)
        self._bench: Bench | None = None
        self.briefing: Briefing | None = None
        self.problem: str | None = None  # why the other nodes cannot be heard
        watcher.passes = self._judge.take
        if reach.address:
            try:
                self._listen(reach.address, reach.model, watcher)
            except RankwatchError as error:
                self.problem = str(error)

    @property
    def awaits_nodes(self) -> bool:
        return bool(self._bench and self._judge.judge.jobs)

    def poll(self, now_ns: int, wanted: Requests) -> list[Heard]:
        assert self._bench
        return [Heard(call.payload) for call in self._bench.calls(_REPORTS_A_TICK) if call.verb == REPORT]

    def close(self) -> None:
        if self._bench:
            self._bench.close()

    def _listen(self, address: str, model: Path | None, watcher: Watcher) -> None:
        (judge, secret), helpers = zmq.curve_keypair(), zmq.curve_keypair()
        six = ":" in address
        self._bench = Bench("tcp://[::]:*" if six else "tcp://*:*", secret, [helpers[0]])
        port = self._bench.endpoint.rpartition(":")[2]
        endpoint = f"tcp://[{address}]:{port}" if six else f"tcp://{address}:{port}"
        model_path = os.fsencode(model.absolute()) if model else b""
        self.briefing = Briefing(endpoint, *helpers, judge, watcher.engine.settings, model_path)
        watcher.sensors.append(self)

    def _order(self, order: Order) -> None:
        if order.sender == OWN_SENDER:
            self._obey(order)
        elif self._bench:
            self._bench.order(order)
