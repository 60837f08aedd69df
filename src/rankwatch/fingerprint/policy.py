"""Adds its code to a job's end, and flags a job that a site should look at."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from rankwatch.fingerprint.model import CodeModel
from rankwatch.records.profile import UNCLASSIFIED, JobEnd


@dataclass(frozen=True, slots=True)
class Policy:
    """The codes allowed. A job that no list covers may run anything; one that two cover, what either allows."""

    by_account: Mapping[str, Collection[str]] = field(default_factory=dict)
    by_uid: Mapping[int, Collection[str]] = field(default_factory=dict)

    def allows(self, end: JobEnd, code: str) -> bool:
        lists = [one for one in (self.by_account.get(end.account or ""), self.by_uid.get(end.uid)) if one is not None]
        return not lists or any(code in one for one in lists)


def fingerprint(end: JobEnd, model: CodeModel, policy: Policy | None = None) -> JobEnd:
    verdict, flags = model.identify(end.profile, end.finalized), []
    if policy and verdict.score is not None and not policy.allows(end, verdict.code or UNCLASSIFIED):
        flags.append("unapproved")
    if verdict.code and model.code_called(end.program) not in (None, verdict.code):
        flags.append("misnamed")
    return replace(end, code=verdict.code, score=verdict.score, flags=tuple(flags))
