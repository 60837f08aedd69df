"""The ZeroMQ PUB socket. Every message is two frames: a topic and a msgpack map."""

import time

import msgspec
import zmq

from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.heartbeat import Heartbeat
from rankwatch.records.profile import JobEnd

_MAX_SUBSCRIPTION_BYTES = 1024


class Publisher:
    def __init__(self, endpoint: str) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PUB)
        self._socket.maxmsgsize = _MAX_SUBSCRIPTION_BYTES
        self._socket.ipv6 = "[" in endpoint
        try:
            self._socket.bind(endpoint)
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            raise RankwatchError(
                f"cannot publish on {endpoint}: {zmq.strerror(error.errno or 0)}; "
                "choose another --publish, in the form tcp://127.0.0.1:PORT"
            ) from None

    @property
    def endpoint(self) -> str:
        return self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def alert(self, alert: Alert) -> None:
        self._send(f"fault.{alert.type}", alert)

    def job_end(self, end: JobEnd) -> None:
        self._send("job.end", end)

    def heartbeat(self, host: str, jobs: int, open_alerts: list[Alert]) -> None:
        self._send("heartbeat", Heartbeat(host=host, time=round(time.time(), 3), jobs=jobs, open_alerts=open_alerts))

    def close(self) -> None:
        self._context.destroy(linger=500)

    def _send(self, topic: str, message: msgspec.Struct) -> None:
        self._socket.send_multipart([topic.encode(), msgspec.msgpack.encode(message)])
