"""Who a job that stands still hangs on, and when that is no hang."""

import pytest

from rankwatch.records.inputs import Exited, Stop
from rankwatch.records.profile import JobEnd
from rankwatch.wording.explanation import explain
from rankwatch.wording.text import describe
from rigs.model_mpi import play, receive, send
from rigs.scenes import UNIX, FakeRank, Scene, ns, period

WAITS, AWAY, STOPPED = {}, {"inside": False}, {"stopped": True}
AWAITED = receive(1)


def halted(*positions, **settings):
    scene = Scene(
        [FakeRank(rank, 100 + rank, rank, size=len(positions)) for rank in range(len(positions))], settings=settings
    )
    return halt(scene.run(4), positions)


def halt(scene, positions):
    for rank, position in zip(scene.ranks, positions, strict=True):
        rank.silent, rank.position = position is not None, position
    return scene


@pytest.mark.parametrize("position", [AWAY, STOPPED], ids=["in its own code", "stopped inside MPI"])
def test_the_rank_that_the_others_wait_for_is_named_until_it_moves_on(position):
    scene = halted(WAITS, position, WAITS).run(4)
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


def step_of(scene, seconds):
    return halt(halt(scene, [WAITS, WAITS]).run(seconds), [None, None]).run(0.2)


def test_longer_steps_earn_more_patience():
    scene = step_of(step_of(Scene().run(4), 4), 4)
    assert halt(scene, [WAITS, AWAY]).run(18).alerts == []
    assert len(scene.run(4).alerts) == 1


def test_one_long_set_up_step_earns_none():
    (alert,) = halt(step_of(Scene().run(1), 4), [WAITS, AWAY]).run(6.5).alerts
    assert (alert.type, alert.rank) == ("hang", 1)


@pytest.mark.parametrize("call", ["MPI_Probe", "MPI_Bcast"])
def test_a_rank_that_comes_back_by_itself_is_said_to_and_may_take_as_long_again(call):
    scene = halt(halted({"call": call}, AWAY).run(7), [None, None]).run(20)
    (closed,) = scene.closed
    assert (closed.type, closed.evidence.finding, closed.evidence.reason) == ("slow", "long_task", "came_back")
    assert len(halt(scene, [WAITS, AWAY]).run(9).alerts) == 2
    assert scene.run(7).alerts[-1].type == "hang"


def test_a_slow_transfer_that_ends_was_no_hang():
    (closed,) = halt(halted(WAITS, WAITS).run(7), [None, None]).run(2).closed
    assert (closed.type, closed.severity, closed.evidence.finding) == ("slow", "info", "long_call")
    assert (closed.evidence.reason, "hang" in describe(closed) + explain(closed, lambda _: None)) == (
        "came_back",
        False,
    )


@pytest.mark.parametrize("position", [WAITS, AWAY])
def test_a_long_last_step_was_no_hang_although_the_ranks_leave_at_once(position):
    scene = halted(WAITS, position).run(7)
    for rank in scene.ranks:
        scene.feed(rank.send(11, finalized=True))
        scene.feed(Exited(rank.pid))
    scene.ranks = []
    assert [(alert.type, alert.evidence.reason) for alert in scene.run(1).closed] == [("slow", "came_back")]


def test_a_rank_that_was_stopped_hung_although_it_goes_on():
    (closed,) = halt(halted(WAITS, STOPPED).run(7), [None, None]).run(2).closed
    assert (closed.type, closed.evidence.reason) == ("hang", None)


def test_counts_prove_a_deadlock_only_once_they_have_been_read_twice_alike():
    def positions(*stalled):
        positions, _ = play([[AWAITED], [send(0, eager=True)] * len(stalled) + [receive(0)]], stalled)
        return [{"traffic": position.traffic} for position in positions.values()]

    scene = halted(*positions(AWAITED)).run(6)
    assert [alert.severity for alert in halt(scene, positions()).run(1).alerts] == ["info"]
    assert [alert.severity for alert in scene.run(1).alerts] == ["info", "page"]


def test_a_rank_that_is_blocked_in_the_kernel_is_said_to_be_there():
    blocked = AWAY | {"kernel_state": "D", "kernel_function": "nfs_wait_on_request"}
    (alert,) = halted(WAITS, blocked).run(7).alerts
    words = explain(alert, lambda _: "main (a.c:1)")
    assert "rank 1 in the kernel after MPI_Send at main (a.c:1) (blocked in state D in nfs_wait_on_request)" in words


def test_a_hang_is_found_on_a_node_so_busy_that_a_rank_misses_a_tick_every_second():
    scene = halted(WAITS, AWAY)
    for _ in range(7):
        scene.ranks[0].starved = False
        scene.run(0.8).ranks[0].starved = True
        scene.run(0.2)
    assert [alert.rank for alert in scene.alerts if alert.type == "hang"] == [1]


def test_the_partner_of_a_stuck_rank_that_was_killed_is_never_blamed():
    scene = halted(WAITS, AWAY).run(8)
    scene.feed(Exited(scene.ranks.pop().pid))
    assert {alert.rank for alert in scene.run(20).alerts} == {1}
    assert period(scene.closed[0])[1] <= scene.alerts[-1].start - UNIX


def test_the_end_of_a_killed_job_says_where_each_rank_stood():
    scene = halted(WAITS, AWAY, WAITS).run(3)
    for rank in scene.ranks:
        scene.feed(Exited(rank.pid))
    (end,) = scene.run(1).of_kind(JobEnd)
    assert [(one.ranks, one.where, one.call) for one in end.positions] == [
        ([1], "after", "MPI_Send"),
        ([0, 2], "in", "MPI_Send"),
    ]


@pytest.mark.parametrize(
    "positions",
    [(AWAY, AWAY), (WAITS, AWAY, AWAY), (STOPPED, STOPPED), (WAITS, None)],
    ids=["all compute", "a master waits for its workers", "suspended", "one gets on"],
)
def test_what_is_no_hang(positions):
    assert halted(*positions).run(30).alerts == []


def test_the_time_that_a_job_was_suspended_does_not_count():
    scene = halted(STOPPED, STOPPED).run(30)
    assert halt(scene, [WAITS, AWAY]).run(4).alerts == []


def test_a_hang_closes_when_its_job_is_killed():
    scene = halted(WAITS, AWAY).run(8)
    for rank in scene.ranks:
        scene.feed(Exited(rank.pid))
    assert [alert.state for alert in scene.run(1).alerts] == ["open", "closed"]
    assert scene.engine.jobs == {}


def test_a_pid_that_was_in_another_run_before_does_not_keep_a_hang_from_being_found():
    scene = Scene([FakeRank(0, 100, 0, run="before exec", size=1)]).run(1)
    scene.ranks = [FakeRank(0, 100, 0), FakeRank(1, 101, 1)]
    (alert,) = halt(scene.run(4), [AWAY, WAITS]).run(7).alerts
    assert (alert.type, alert.run, alert.pid) == ("hang", "run", 100)
    assert [(end.run, end.finalized) for end in scene.of_kind(JobEnd)] == [("before exec", False)]


def test_beacons_are_read_only_once_a_job_has_stood_still_for_a_while():
    scene = Scene([FakeRank(0, 100, 0, size=1)])
    scene.feed(scene.ranks[0].send(0, beacon=7))
    halt(scene, [WAITS])
    assert not scene.run(1.5).engine.wants().beacons
    assert scene.run(1).engine.wants().beacons == [(100, 7)]


def test_a_rank_whose_beacon_moves_does_not_hang_although_it_sends_nothing():
    assert halted(WAITS, AWAY | {"moved_ns": ns(12)}).run(12).alerts == []


def test_a_rank_that_is_kept_from_its_core_does_not_hang():
    scene = halted(WAITS, AWAY)
    scene.ranks[1].starved = True
    assert {alert.evidence.finding for alert in scene.run(10).alerts} == {"taken"}


def test_a_hang_goes_on_when_its_rank_is_later_kept_from_its_core():
    scene = halted(WAITS, AWAY).run(8)
    scene.ranks[1].starved = True
    assert [alert.state for alert in scene.run(5).alerts if alert.type == "hang"] == ["open"]


def test_ranks_that_all_wait_are_no_deadlock_if_the_job_has_more_elsewhere():
    scene = halt(Scene([FakeRank(rank, 100 + rank, rank, size=4) for rank in range(2)]).run(4), [WAITS, WAITS]).run(8)
    (standstill,) = map(scene.engine.hangs.standstill_of, scene.engine.jobs.values())
    assert (standstill.is_long, standstill.all_wait, scene.alerts) == (True, True, [])


def test_a_hang_closes_when_the_daemon_stops():
    scene = halted(WAITS, AWAY).run(8)
    scene.feed(Stop())
    assert [alert.state for alert in scene.alerts] == ["open", "closed"]


def test_a_hang_closes_when_its_rank_dies():
    scene = halted(WAITS, AWAY).run(8)
    scene.feed(Exited(scene.ranks.pop().pid))
    assert [alert.state for alert in scene.run(0.5).alerts] == ["open", "closed"]
