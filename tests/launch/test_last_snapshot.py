"""The summary of a job that outlived its watcher."""

import msgspec
import pytest

from rankwatch.launch.keeper import Remains
from rankwatch.launch.last_snapshot import partial_summary
from rankwatch.records.snapshot import Snapshot
from rankwatch.summary.whole_job import summary_of
from rigs.service import FIXTURES

LAST = (FIXTURES / "snapshot-1.msgpack").read_bytes()
SNAPSHOT = msgspec.msgpack.decode(LAST, type=Snapshot)
AN_HOUR_ON = SNAPSHOT.command[1].start + 3600


@pytest.mark.parametrize(
    ("code", "sent", "out_of_memory", "kind", "words"),
    [
        (0, None, False, "finished", "finished"),
        (3, None, False, "exit", "exited with code 3"),
        (-9, None, False, "signal", "was ended by SIGKILL"),
        (130, 2, False, "cancelled", "was cancelled"),
        (137, None, True, "out_of_memory", "ran out of memory, and was killed by SIGKILL"),
    ],
)
def test_it_gives_the_true_ending_and_length_and_says_what_was_not_watched(code, sent, out_of_memory, kind, words):
    summary, seen = partial_summary(Remains(LAST, code, sent, out_of_memory, AN_HOUR_ON), {}), summary_of(SNAPSHOT)
    assert (summary.ending.kind, summary.ending.rank) == (kind, None)
    assert summary.finding == ("failed" if code else "unknown")
    assert f" {words} after 60 min. " in summary.verdict
    assert f"the figures are only of its first {seen.run_seconds:.1f} s." in summary.verdict
    assert (f"rank {seen.memory.peak_rank} had taken the most memory" in summary.verdict) == out_of_memory
    assert summary.unwatched == ["its last 60 min, and how its ranks ended"]
    assert summary.core_seconds == seen.core_seconds


@pytest.mark.parametrize("torn", [LAST[:-9], LAST + b"rest of the one before"])
def test_a_snapshot_that_was_being_written_gives_none(torn):
    assert partial_summary(Remains(torn, 0, None, False, AN_HOUR_ON), {}) is None
