"""Publishes alerts, job ends and heartbeats."""

from dataclasses import dataclass

from rankwatch.daemon.publisher import Publisher
from rankwatch.daemon.sinks.sink import Beat, Message
from rankwatch.records.alert import Alert
from rankwatch.records.profile import JobEnd


@dataclass(frozen=True, slots=True)
class SubscriberSink:
    publisher: Publisher
    host: str

    def emit(self, message: Message) -> None:
        match message:
            case Alert():
                self.publisher.alert(message)
            case JobEnd():
                self.publisher.job_end(message)
            case Beat():
                self.publisher.heartbeat(self.host, message.jobs, message.open_alerts)
