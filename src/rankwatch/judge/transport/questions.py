"""How a user asks the site's judge about a job."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import zmq

from rankwatch.client.keys import read_key_pair, read_public_key
from rankwatch.judge.transport.uplink import Keys
from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError, UsageError
from rankwatch.records.job_list import JobRow
from rankwatch.records.profile import JobEnd
from rankwatch.records.scheduled import ScheduledJob
from rankwatch.records.status import RunningJob
from rankwatch.records.unwatched import Unwatched

ASK_JOB = b"job"
ASK_RUNNING = b"running"

_ANSWER_MS = 8000  # the judge may wait 3 s for the job's nodes


class Answer(msgspec.Struct, frozen=True):
    alerts: list[Alert]
    ends: list[JobEnd]
    running: list[RunningJob]
    so_far: list[JobEnd] = []  # of the running launches
    scheduled: list[ScheduledJob] = []  # running ones too
    unwatched: list[Unwatched] = []
    rows: list[tuple[JobRow, list[str]]] = []  # of running jobs, each with its hosts
    problem: str | None = None  # why there is no answer


@dataclass(frozen=True, slots=True)
class JudgeAddress:
    """The keys are read for each question, so that they can be replaced under a running site."""

    endpoint: str
    server_key: Path
    key: Path

    @classmethod
    def of(cls, endpoint: str | None, server_key: Path | None, key: Path | None) -> "JudgeAddress | None":
        """From --judge, --server-key and --key. A wrong key file is refused at once."""
        if not endpoint:
            return None
        if not (server_key and key):
            raise UsageError("--judge needs --server-key and --key")
        (address := cls(endpoint, server_key, key))._keys()
        return address

    def ask_job(self, job_id: str) -> Answer:
        return self._ask(ASK_JOB, job_id.encode())

    def ask_running(self) -> Answer:
        """The running jobs that this key may see, and their open alerts."""
        return self._ask(ASK_RUNNING, b"")

    def _keys(self) -> Keys:
        return Keys(*read_key_pair(self.key), read_public_key(self.server_key))

    def _ask(self, verb: bytes, payload: bytes) -> Answer:
        endpoint = self.endpoint
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            self._keys().prove_on(socket)
            socket.linger, socket.rcvtimeo, socket.sndtimeo, socket.ipv6 = 0, _ANSWER_MS, _ANSWER_MS, "[" in endpoint
            try:
                socket.connect(endpoint)
                socket.send_multipart([verb, payload])
                answer = msgspec.msgpack.decode(socket.recv(), type=Answer)
            except zmq.Again:
                raise RankwatchError(
                    f"the judge at {endpoint} does not answer; check --server-key, and that it has your public key"
                ) from None
            except (zmq.ZMQError, UnicodeError):
                raise UsageError(f"{endpoint!r} is not an endpoint; write it as tcp://HOST:PORT") from None
            except msgspec.DecodeError as error:
                raise RankwatchError(f"cannot read the answer of {endpoint}: {error}") from None
        if answer.problem:
            raise RankwatchError(f"the judge at {endpoint} cannot answer: {answer.problem}")
        return answer
