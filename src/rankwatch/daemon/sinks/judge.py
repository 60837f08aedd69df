"""Sends the node's summaries to the site's judge."""

from collections.abc import Callable
from pathlib import Path

from rankwatch.client.keys import read_key_pair, read_public_key
from rankwatch.daemon.judging.uplink import Keys, Uplink
from rankwatch.daemon.settings.config import Config
from rankwatch.daemon.sinks.sink import Beat, Message
from rankwatch.records.summary import NodeSummary, Order


def node_keys(config: Config) -> Keys:
    return Keys(*read_key_pair(Path(str(config.node_key))), read_public_key(Path(str(config.judge_key))))


class JudgeSink:
    def __init__(self, config: Config, obey: Callable[[Order], None]) -> None:
        self._endpoint = str(config.judge)
        self._uplink = Uplink(self._endpoint, node_keys(config), config.host, obey)
        self._beats = 0

    @property
    def problem(self) -> str | None:
        if self._uplink.connected or self._beats < 3:
            return None
        return f"the judge at {self._endpoint} does not answer, or does not know this node's key"

    def emit(self, message: Message) -> None:
        if isinstance(message, NodeSummary | Beat):
            self._beats += isinstance(message, Beat)
            self._uplink.exchange([message])

    def close(self) -> None:
        self._uplink.close()
