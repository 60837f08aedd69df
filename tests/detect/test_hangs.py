"""Who a job that stands still hangs on, and when that is no hang."""

import pytest

from rankwatch.records.inputs import Exited
from rigs.scenes import FakeRank, Scene, ns, period

WAITS, AWAY, STOPPED = {}, {"inside": False}, {"stopped": True}


def halted(*places, **settings):
    scene = Scene(
        [FakeRank(rank, 100 + rank, rank, size=len(places)) for rank in range(len(places))], settings=settings
    )
    return halt(scene.run(4), places)


def halt(scene, places):
    for rank, place in zip(scene.ranks, places, strict=True):
        rank.silent, rank.place = place is not None, place
    return scene


@pytest.mark.parametrize("place", [AWAY, STOPPED], ids=["in its own code", "stopped inside MPI"])
def test_the_rank_that_the_others_wait_for_is_named_until_it_moves_on(place):
    scene = halted(WAITS, place, WAITS).run(4)
    assert scene.alerts == []
    (opened,) = scene.run(3).alerts
    assert (opened.type, opened.rank, opened.severity) == ("hang", 1, "info")
    assert [(one.call, one.module, one.offset) for one in opened.evidence.regions] == [("MPI_Send", "solver", 64)]
    (closed,) = halt(scene, [None] * 3).run(1).closed
    assert (closed.id, period(closed)) == (opened.id, (4, 11))


def test_a_deadlock_is_one_alert_with_the_call_that_each_rank_is_in():
    (alert,) = halted(WAITS, {"call": "MPI_Recv"}, WAITS).run(8).alerts
    assert (alert.rank, alert.ranks, alert.evidence.finding) == (None, [0, 1, 2], "deadlock")
    assert [(one.call, one.ranks) for one in alert.evidence.regions] == [("MPI_Recv", [1]), ("MPI_Send", [0, 2])]


def test_a_rank_that_polls_is_waiting():
    (alert,) = halted({"inside": False, "polled_ns": ns(9)}, AWAY).run(6).alerts
    assert alert.rank == 1


def test_a_hang_pages_once_it_has_lasted():
    scene = halted(WAITS, AWAY, hang_page_seconds=20).run(19)
    assert [alert.severity for alert in scene.alerts] == ["info"]
    assert [alert.severity for alert in scene.run(2).alerts] == ["info", "page"]


def test_longer_steps_earn_more_patience():
    scene = halt(halted(WAITS, WAITS).run(4), [None, None]).run(0.2)
    assert halt(scene, [WAITS, AWAY]).run(18).alerts == []
    assert len(scene.run(4).alerts) == 1


@pytest.mark.parametrize(
    "places",
    [(AWAY, AWAY), (WAITS, AWAY, AWAY), (STOPPED, STOPPED), (WAITS, None)],
    ids=["all compute", "a master waits for its workers", "suspended", "one gets on"],
)
def test_what_is_no_hang(places):
    assert halted(*places).run(30).alerts == []


def test_the_time_that_a_job_was_suspended_does_not_count():
    scene = halted(STOPPED, STOPPED).run(30)
    assert halt(scene, [WAITS, AWAY]).run(4).alerts == []


def test_a_hang_closes_when_its_job_is_killed():
    scene = halted(WAITS, AWAY).run(8)
    for rank in scene.ranks:
        scene.feed(Exited(rank.pid))
    assert [alert.state for alert in scene.run(1).alerts] == ["open", "closed"]
    assert scene.detector.jobs == {}
