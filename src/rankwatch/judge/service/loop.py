"""The main loop of a site's judge: it takes reports, answers questions, and passes on what the judge finds."""

import signal
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rankwatch.agent.job_ends.fingerprinting import Fingerprinting
from rankwatch.agent.metrics.server import MetricsServer
from rankwatch.agent.publishing.publisher import Publisher
from rankwatch.agent.settings.config import Config
from rankwatch.agent.settings.model_file import ModelFile
from rankwatch.agent.sinks.dispatch import Dispatch, Message, Sink
from rankwatch.agent.sinks.log import LogSink
from rankwatch.agent.upkeep import sd_notify
from rankwatch.agent.upkeep.folders import StateFolder
from rankwatch.agent.upkeep.repairs import Repairs
from rankwatch.agent.users import UserNames, policy_of
from rankwatch.boundary import Boundary, Component
from rankwatch.judge.core.checkpoint import Checkpoint
from rankwatch.judge.core.job import WholeJob
from rankwatch.judge.core.judge import JudgeOutput
from rankwatch.judge.core.node_ends import AmendedEnd
from rankwatch.judge.core.site import SiteJudge
from rankwatch.judge.core.so_far import Rounds
from rankwatch.judge.service.metrics import JudgeMetrics
from rankwatch.judge.service.running import RunningJobs
from rankwatch.judge.service.storing import JudgeStore
from rankwatch.judge.transport.keyring import Keyring
from rankwatch.judge.transport.questions import ASK_JOB, ASK_RUNNING, Answer
from rankwatch.judge.transport.report_server import Call, ReportServer
from rankwatch.judge.transport.uplink import REPORT
from rankwatch.log import log
from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS, Beat
from rankwatch.records.model import Model
from rankwatch.records.node_summary import MalformedReportError, NodeMessage, NodeRequest, Receipt, decode_report
from rankwatch.records.profile import JobEnd
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.unwatched import Unwatched
from rankwatch.sources.shims import raise_descriptor_limit
from rankwatch.store.code_models import CODE_MODELS
from rankwatch.store.models import load_model

_CALLS_A_TURN = 1000
_TURN_SECONDS = 0.05
_MAX_WAITING_QUESTIONS = 256  # past these, a question gets what the nodes said last


def serve(config: Config, listen: str, keys: Path) -> None:
    """Of `config` it takes `host`, `publish`, `metrics`, `state`, the models, the lists of codes, and the limits."""
    raise_descriptor_limit()
    with ExitStack() as stack:
        _Service(config, listen, keys, lambda part: stack.enter_context(closing(part))).run()


class _Service:
    def __init__(self, config: Config, listen: str, keys: Path, keep: Callable[[Any], Any]) -> None:
        self._keys, self._keyring, self._boundary = keys, Keyring.read(keys), Boundary()
        self._store: JudgeStore | None = None
        if config.state:
            state = StateFolder(Path(config.state), Repairs(), private=True)
            self._store = keep(JudgeStore(state, config, self._boundary))
        self._checkpoint = self._store.checkpoint if self._store else Checkpoint()
        escaped = partial(self._boundary.contain, component=Component.SENSOR, name="model")
        self._model: ModelFile[Model] = keep(ModelFile(config.model, load_model, escaped))
        codes = keep(ModelFile(config.code_model, CODE_MODELS.load, escaped))
        self._judge = SiteJudge(config.detection(), self._model.current(), self._checkpoint, *_now(), self._boundary)
        if self._checkpoint.unreadable:
            log.error("checkpoint_damaged", rows=self._checkpoint.unreadable)
        self._taken: dict[str, int] = {}  # in this turn: the latest kept report, by origin
        self._unstored: dict[str, tuple[bytes, int]] = {}  # by origin: whom to tell, and what was stored before
        self._owed: dict[str, bytes] = {}  # the receipts of this turn: by origin, the peer
        self._rounds = Rounds()
        self._running_jobs = RunningJobs(self._judge.jobs, self._rounds, lambda uid: self._users.of(uid))
        self._questions: list[tuple[bytes, str, int | None]] = []  # that wait for nodes: the peer, job id and uid
        self._metrics, self._users = JudgeMetrics(self._judge, self._store), UserNames(self._boundary)
        sinks: dict[str, Sink] = {"metrics": self._metrics.emit, "log": LogSink().emit, "subscribers": self._publish}
        storing: dict[str, Sink] = {"history": self._store.emit} if self._store else {}
        self._host, self._publish_at = config.host, config.publish
        self._publisher: Publisher | None = None
        self._publishing = keep(ExitStack())
        self._open_publisher()
        self._report_server: ReportServer = keep(ReportServer(listen, self._keyring.secret, self._keyring.known))
        server = keep(MetricsServer(*config.metrics_address(), self._boundary, {"judge": self._metrics}))
        steps = {"user_names": self._users.add_to, "fingerprint": Fingerprinting(codes, policy_of(config)).add_to}
        self._send = Dispatch(self._boundary, steps, sinks | storing).send
        self._only_store = Dispatch(self._boundary, steps, storing).send
        self._signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _frame: self._signals.append(received))
        publish = self._publish_at if self._publisher else None
        log.info("ready", publish=publish, listen=self._report_server.endpoint, metrics=server.address)
        if self._store:  # a node's alert stays open until the node says otherwise
            self._send(alert for alert in self._store.left_open if alert.id not in self._judge.node_alerts.open)

    def run(self) -> None:
        sd_notify.notify("READY=1")
        next_beat = 0.0
        while not self._should_stop():
            began = time.monotonic()
            calls = list(self._report_server.calls(_CALLS_A_TURN))
            for call in calls:
                with self._boundary.around(Component.BATCH, "call"):
                    self._take(call)
            self._pass_on(self._judge.step(*_now()))
            self._answer_questions()
            with self._boundary.around(Component.JOB, "running"):
                self._pass_on(self._running_jobs.step(time.monotonic()))
            if began >= next_beat:
                next_beat = began + HEARTBEAT_SECONDS
                self._judge.use(self._model.current())
                self._send([Beat(len(self._judge.jobs), self._judge.open_alerts())])
                sd_notify.notify("WATCHDOG=1")
            self._commit()
            if len(calls) < _CALLS_A_TURN:  # waking for each report would cost more than reading it
                time.sleep(_TURN_SECONDS)
        sd_notify.notify("STOPPING=1")
        self._pass_on(self._judge.stop(*_now()))
        if not self._store:
            self._pass_on(self._judge.give_up())
        self._commit()
        log.info("stopped")

    def _should_stop(self) -> bool:
        while self._signals:
            if self._signals.pop() != signal.SIGHUP:
                return True
            try:
                before, self._keyring = self._keyring, Keyring.read(self._keys)
                self._report_server.allow(self._keyring.known)
                if self._keyring.admins != before.admins or not self._publisher:
                    self._open_publisher()
                log.info("keys_reloaded")
            except (RankwatchError, OSError) as error:
                log.error("keys_refused", reason=str(error))
        return False

    def _open_publisher(self) -> None:
        """A key is checked only when its holder connects, so all subscribers are made to connect again."""
        self._publisher = None
        self._publishing.close()
        if self._keyring.admins:
            publisher = Publisher(self._publish_at, self._keyring.secret_file, self._keys / "admins")
            self._publisher, self._publish_at = self._publishing.enter_context(closing(publisher)), publisher.endpoint

    def _take(self, call: Call) -> None:
        keyring = self._keyring
        uid = None if call.key in keyring.admins else keyring.users.get(call.key)  # whose jobs a question may be about
        if call.verb == REPORT and call.key in keyring.nodes:
            try:
                self._hear(call.peer, decode_report(call.payload))
            except MalformedReportError:
                self._judge.dropped["malformed"] += 1
        elif call.verb not in (ASK_JOB, ASK_RUNNING) or not (call.key in keyring.admins or call.key in keyring.users):
            self._judge.dropped["forbidden"] += 1
        elif call.verb == ASK_JOB:
            job_id = call.payload.decode(errors="replace")
            for job in self._jobs(job_id, uid):
                self._pass_on(self._rounds.ask(job, time.monotonic()))
            self._questions.append((call.peer, job_id, uid))
        else:
            self._report_server.answer(call.peer, msgspec.msgpack.encode(self._running(uid)))

    def _hear(self, peer: bytes, report: NodeMessage) -> None:
        judge, delivery = self._judge, report.delivery
        if delivery and self._store and self._store.is_full:  # its node keeps it, and sends it again
            judge.dropped["store_full"] += 1
            return
        origin = delivery.origin if delivery else report.sender
        before, lost = judge.deliveries.taken(origin), judge.lost[report.host]
        self._pass_on(judge.hear(report, *_now()))
        if (report.scheduled or report.unwatched) and (not delivery or judge.deliveries.taken(origin) > before):
            self._take_entry(report)
        if (number := judge.deliveries.taken(origin)) > before and self._store:
            self._taken[origin] = number
            self._unstored.setdefault(origin, (peer, before))
        if origin in self._unstored:
            self._unstored[origin] = peer, self._unstored[origin][1]
        if delivery or report.wants_receipt:
            self._owed[origin] = peer
        if judge.lost[report.host] > lost:
            log.error("reports_lost", host=report.host, reports=judge.lost[report.host] - lost)

    def _take_entry(self, report: NodeMessage) -> None:
        now, unix_offset = _now()
        sender = self._judge.senders.get(report.sender)
        skew = sender.skew(report, unix_offset) if sender else 0.0
        if report.unwatched:
            self._only_store([replace(report.unwatched, end=round(report.unwatched.end + skew, 3))])
        if job := report.scheduled:
            job = replace(job, rest=replace(job.rest, start=round(job.start + skew, 3)))
            self._running_jobs.note(job, now)
            self._only_store([] if job.is_running else [job])

    def _commit(self) -> None:
        """Hands this turn's results to the store, and tells the nodes what has been taken and stored."""
        changes, taken = self._checkpoint.take_changes(), self._judge.deliveries.taken
        if self._store:
            self._store.commit(changes, self._taken)
            for origin, number in self._store.stored().items():
                if unstored := self._unstored.pop(origin, None):
                    self._owed[origin] = peer = unstored[0]
                    if number < taken(origin):
                        self._unstored[origin] = peer, number
        for origin, peer in self._owed.items():
            stored = self._unstored[origin][1] if origin in self._unstored else taken(origin)
            self._report_server.confirm(peer, Receipt(origin, taken(origin), stored))
        self._taken, self._owed = {}, {}

    def _jobs(self, job_id: str, uid: int | None) -> list[WholeJob]:
        return [job for job in self._judge.jobs.values() if job.job_id == job_id and uid in (None, job.uid)]

    def _running(self, uid: int | None) -> Answer:
        jobs, now = [job for job in self._judge.jobs.values() if uid in (None, job.uid)], time.monotonic()
        alerts = [alert for job in jobs for alert in job.open_alerts()]
        running = [job.as_running(now, self._users.of(job.uid)) for job in jobs]
        return Answer(alerts, [], running + self._running_jobs.without_launch(uid), rows=self._running_jobs.rows(uid))

    def _answer_questions(self) -> None:
        questions, self._questions = self._questions, []
        for peer, job_id, uid in questions:
            with self._boundary.around(Component.BATCH, "question"):
                awaited = [self._rounds.awaits(job, time.monotonic()) for job in self._jobs(job_id, uid)]
                if any(awaited) and len(self._questions) < _MAX_WAITING_QUESTIONS:
                    self._questions.append((peer, job_id, uid))
                else:
                    self._report_server.answer(peer, msgspec.msgpack.encode(self._answer(job_id, uid)))

    def _answer(self, job_id: str, uid: int | None) -> Answer:
        """With a `uid`, nothing of another user's job is in it."""
        jobs = self._jobs(job_id, uid)
        try:
            stored = self._store.history.of_job(job_id) if self._store and self._store.history.path.exists() else []
        except RankwatchError as error:
            return Answer([], [], [], problem=str(error))
        entries = [
            *(one for one in stored if uid in (None, one.uid)),
            *(one for job in jobs for one in job.open_alerts()),
        ]
        return Answer(
            [entry for entry in entries if isinstance(entry, Alert)],
            [entry for entry in entries if isinstance(entry, JobEnd)],
            [job.as_running(time.monotonic(), self._users.of(job.uid)) for job in jobs]
            + self._running_jobs.without_launch(uid, job_id),
            [replace(end, user=self._users.of(end.uid)) for job in jobs if (end := self._rounds.end_of(job))],
            [entry for entry in entries if isinstance(entry, ScheduledJob)] + self._running_jobs.rests(uid, job_id),
            [entry for entry in entries if isinstance(entry, Unwatched)],
        )

    def _pass_on(self, outputs: Iterable[JudgeOutput]) -> None:
        for output in outputs:
            if isinstance(output, NodeRequest):
                self._report_server.send_request(output)
            elif isinstance(output, AmendedEnd):
                self._only_store([output])
                log.info("job_end_amended", job_id=output.job_id, run=output.run, hosts=len(output.hosts))
            else:
                self._send([output])

    def _publish(self, message: Message) -> None:
        if self._publisher:
            self._publisher.emit(self._host, message)


def _now() -> tuple[float, float]:
    """The monotonic time, and the offset from there to Unix time."""
    now = time.monotonic()
    return now, time.time() - now
