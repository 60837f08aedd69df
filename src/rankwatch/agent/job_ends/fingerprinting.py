"""Adds its code and its flags to each job's end."""

from rankwatch.agent.settings.model_file import ModelFile
from rankwatch.agent.sinks.dispatch import Message
from rankwatch.fingerprint.model import CodeModel
from rankwatch.fingerprint.policy import Policy, fingerprint
from rankwatch.log import log
from rankwatch.records.profile import JobEnd


class Fingerprinting:
    def __init__(self, codes: ModelFile[CodeModel], policy: Policy) -> None:
        self.policy = policy  # may be replaced
        self._codes = codes
        self._compared: tuple[Policy, str] | None = None

    def add_to(self, message: Message) -> Message:
        return fingerprint(message, self._codes.current(), self.policy) if isinstance(message, JobEnd) else message

    def log_unknown_codes(self) -> None:
        """Once for each pair of a policy and a model."""
        model = self._codes.current()
        if self._compared != (self.policy, model.checksum):
            self._compared = self.policy, model.checksum
            for complaint in self.policy.unknown_codes(model):
                log.warning("unknown_code", reason=complaint)
