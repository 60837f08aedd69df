"""A site's judge, as a service."""

import signal
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import msgspec
import structlog

from rankwatch.boundary import Boundary, Part
from rankwatch.daemon.ingest import raise_descriptor_limit
from rankwatch.daemon.judging.bench import Bench, Call
from rankwatch.daemon.judging.keyring import Keyring
from rankwatch.daemon.judging.questions import ASK_JOB, Answer
from rankwatch.daemon.judging.uplink import REPORT
from rankwatch.daemon.metrics.judge import JudgeMetrics
from rankwatch.daemon.metrics.server import MetricsServer
from rankwatch.daemon.publishing.publisher import Publisher
from rankwatch.daemon.settings.config import Config
from rankwatch.daemon.sinks.dispatch import Dispatch
from rankwatch.daemon.sinks.history import HistorySink
from rankwatch.daemon.sinks.log import LogSink
from rankwatch.daemon.sinks.sink import Beat, Message, Sink
from rankwatch.daemon.sinks.subscribers import SubscriberSink
from rankwatch.daemon.upkeep import sd_notify
from rankwatch.daemon.upkeep.ports import Port
from rankwatch.daemon.upkeep.repairs import Repairs
from rankwatch.daemon.upkeep.state_folder import StateFolder
from rankwatch.daemon.users import UserNames
from rankwatch.fingerprint.policy import fingerprint
from rankwatch.judge.judge import Judge, Ruling
from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS
from rankwatch.records.profile import JobEnd
from rankwatch.records.summary import MalformedReportError, Order, decode_report
from rankwatch.store.code_models import CODE_MODELS
from rankwatch.store.history import History

_CALLS_A_TURN = 1000
_TURN_SECONDS = 0.05

log = structlog.get_logger()


def serve(config: Config, listen: str, keys: Path) -> None:
    """Of `config` it takes `host`, `publish`, `metrics`, `state`, `code_model`, the history's limits and paging."""
    raise_descriptor_limit()
    with ExitStack() as stack:
        _Service(config, listen, keys, lambda part: stack.enter_context(closing(part))).run()


class _Service:
    def __init__(self, config: Config, listen: str, keys: Path, keep: Callable[[Any], Any]) -> None:
        self._keys, self._keyring, self._boundary = keys, Keyring.read(keys), Boundary()
        self._judge = Judge(config.detection(), self._boundary)
        self._metrics, self._users = JudgeMetrics(self._judge), UserNames(self._boundary)
        self._codes = CODE_MODELS.load(Path(config.code_model) if config.code_model else None)
        sinks: dict[str, Sink] = {"metrics": self._metrics, "log": LogSink()}
        self._history: History | None = None
        left_open: list[Alert] = []
        if config.state:
            state = StateFolder(Path(config.state), repairs := Repairs(), private=True)
            sinks["history"] = history = keep(HistorySink(state, config, self._boundary, repairs))
            self._history, left_open, self._metrics.store = History(state.path), history.past.left_open, history.store
        publish = None
        if self._keyring.admins:
            port: Port[Publisher] = Port(
                "subscribers",
                lambda: keep(Publisher(config.publish, self._keyring.secret_file, keys / "admins")),
                False,
            )
            sinks["subscribers"], publish = SubscriberSink(port, config.host), port.server and port.server.endpoint
        self._bench: Bench = keep(Bench(listen, self._keyring.secret, self._keyring.known))
        server = keep(MetricsServer(*config.metrics_address(), self._boundary, {"judge": self._metrics}))
        self._send = Dispatch(
            self._boundary, {"user_names": self._users.add_to, "fingerprint": self._name_code}, sinks
        ).send
        self._signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _frame: self._signals.append(received))
        log.info("ready", publish=publish, listen=self._bench.endpoint, metrics=server.address)
        self._send(left_open)

    def run(self) -> None:
        sd_notify.notify("READY=1")
        next_beat = 0.0
        while not self._is_told_to_stop():
            began = time.monotonic()
            calls = list(self._bench.calls(_CALLS_A_TURN))
            for call in calls:
                with self._boundary.around(Part.BATCH, "call"):
                    self._take(call)
            self._pass_on(self._judge.step(*_now()))
            if began >= next_beat:
                next_beat = began + HEARTBEAT_SECONDS
                self._send([Beat(len(self._judge.jobs), self._judge.open_alerts())])
                sd_notify.notify("WATCHDOG=1")
            if len(calls) < _CALLS_A_TURN:  # waking for each report would cost more than reading it
                time.sleep(_TURN_SECONDS)
        sd_notify.notify("STOPPING=1")
        self._pass_on(ruling for ruling in self._judge.stop(*_now()) if isinstance(ruling, Alert))
        log.info("stopped")

    def _is_told_to_stop(self) -> bool:
        while self._signals:
            if self._signals.pop() != signal.SIGHUP:
                return True
            try:
                self._keyring = Keyring.read(self._keys)
            except (RankwatchError, OSError) as error:
                log.error("keys_refused", reason=str(error))
            else:
                self._bench.allow(self._keyring.known)
                log.info("keys_reloaded")
        return False

    def _take(self, call: Call) -> None:
        keyring = self._keyring
        if call.verb == REPORT and call.key in keyring.nodes:
            try:
                self._pass_on(self._judge.hear(decode_report(call.payload), *_now()))
            except MalformedReportError:
                self._judge.dropped["malformed"] += 1
        elif call.verb == ASK_JOB and (call.key in keyring.admins or call.key in keyring.users):
            uid = None if call.key in keyring.admins else keyring.users[call.key]
            self._bench.answer(
                call.peer, msgspec.msgpack.encode(self._answer(call.payload.decode(errors="replace"), uid))
            )
        else:
            self._judge.dropped["forbidden"] += 1

    def _answer(self, job_id: str, uid: int | None) -> Answer:
        """With a `uid`, nothing of another user's job is in it."""
        jobs = [job for job in self._judge.jobs.values() if job.job_id == job_id and uid in (None, job.uid)]
        stored = self._history.of_job(job_id) if self._history and self._history.path.exists() else []
        entries = [
            *(one for one in stored if uid in (None, one.uid)),
            *(one for job in jobs for one in job.open_alerts()),
        ]
        return Answer(
            [entry for entry in entries if isinstance(entry, Alert)],
            [entry for entry in entries if isinstance(entry, JobEnd)],
            [job.as_running(time.monotonic(), self._users.of(job.uid)) for job in jobs],
        )

    def _pass_on(self, rulings: Iterable[Ruling]) -> None:
        for ruling in rulings:
            if isinstance(ruling, Order):
                self._bench.order(ruling)
            else:
                self._send([ruling])

    def _name_code(self, message: Message) -> Message:
        return fingerprint(message, self._codes) if isinstance(message, JobEnd) else message


def _now() -> tuple[float, float]:
    """The monotonic time, and the offset from there to Unix time."""
    now = time.monotonic()
    return now, time.time() - now
