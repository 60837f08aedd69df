"""A profile as rankwatch writes it, alone or in a job's end, so that a site without IPM can train too."""

import re

import msgspec

from rankwatch.fingerprint.ipm.limits import MAX_RANKS
from rankwatch.fingerprint.ipm.log import ContentError, Log
from rankwatch.records.profile import MAX_COUNT, Profile

PROFILE_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{(?=[\s\S]{0,2000}"wall_seconds")')


def read_own_profile(text: bytes) -> Log:
    try:
        fields = msgspec.json.decode(text.decode("utf-8-sig"))
        fields = fields["end"] if isinstance(fields.get("end"), dict) else fields
        profile = msgspec.convert(fields.get("profile", fields), Profile)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ContentError(f"is not a rankwatch profile, or holds more than one: {error}") from error
    counts = [call.count for call in profile.calls.values()]
    if not 0 < profile.ranks_read <= profile.ranks <= MAX_RANKS or not all(0 <= n <= MAX_COUNT for n in counts):
        raise ContentError("is a profile of a job in which no rank was watched, or has impossible counts")
    finalized = any(call in profile.calls for call in ("MPI_Finalize", "MPI_Session_finalize"))
    program = str(fields.get("program", ""))
    return Log(profile, program, "", "", "", "", None, None, finalized and profile.ranks_read == profile.ranks)
