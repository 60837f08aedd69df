"""The judge that `run` holds for its job, and the socket on which the node agents reach it."""

import os
from dataclasses import dataclass
from pathlib import Path

import zmq

from rankwatch.agent.watcher import Watcher
from rankwatch.judge.core.embedded import OWN_SENDER
from rankwatch.judge.transport.report_server import ReportServer
from rankwatch.judge.transport.uplink import REPORT
from rankwatch.launch.other_nodes import AgentConfig
from rankwatch.records.errors import RankwatchError
from rankwatch.records.finding import Requests
from rankwatch.records.inputs import Heard
from rankwatch.records.node_summary import NodeRequest
from rankwatch.sources.sensor import Sensor

_REPORTS_A_TICK = 2000


@dataclass(frozen=True, slots=True)
class Reach:
    address: str | None  # by which the other nodes reach this one; None if they are not to be watched
    model: Path | None


class EmbeddedJudge(Sensor):
    """To the watcher it is a sensor of reports, so that a trace has them too."""

    def __init__(self, watcher: Watcher, reach: Reach) -> None:
        self._handle_request = watcher.report_to_judge()
        assert watcher.judge
        self.judge, self._requests = watcher.judge.judge, watcher.judge.requests
        self._report_server: ReportServer | None = None
        self.agent_config: AgentConfig | None = None
        self.problem: str | None = None  # why the other nodes cannot be heard
        watcher.sensors.append(self)
        if reach.address:
            try:
                self._listen(reach.address, reach.model, watcher)
            except RankwatchError as error:
                self.problem = str(error)

    @property
    def awaits_nodes(self) -> bool:
        return bool(self._report_server and self.judge.jobs)

    def poll(self, now_ns: int, wanted: Requests) -> list[Heard]:
        calls = self._report_server.calls(_REPORTS_A_TICK) if self._report_server else ()
        return [Heard(call.payload) for call in calls if call.verb == REPORT]

    def prepare(self, wanted: Requests) -> None:
        while self._requests:
            self.send_request(self._requests.pop(0))

    def close(self) -> None:
        if self._report_server:
            self._report_server.close()

    def _listen(self, address: str, model: Path | None, watcher: Watcher) -> None:
        (judge, secret), agent_keys = zmq.curve_keypair(), zmq.curve_keypair()
        six = ":" in address
        self._report_server = ReportServer("tcp://[::]:*" if six else "tcp://*:*", secret, [agent_keys[0]])
        port = self._report_server.endpoint.rpartition(":")[2]
        endpoint = f"tcp://[{address}]:{port}" if six else f"tcp://{address}:{port}"
        model_path = os.fsencode(model.absolute()) if model else b""
        self.agent_config = AgentConfig(endpoint, *agent_keys, judge, watcher.engine.settings, model_path)

    def send_request(self, request: NodeRequest) -> None:
        if request.sender == OWN_SENDER:
            self._handle_request(request)
        elif self._report_server:
            self._report_server.send_request(request)
