"""Runs, their profiles, and what one sender can do to another."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwatch.detect import engine
from rankwatch.detect.engine import Rejected
from rankwatch.observe.state import quotas
from rankwatch.records.inputs import AccountWanted, Exited, Received
from rankwatch.records.node_summary import NodeSummary
from rankwatch.records.profile import CallTotal, JobEnd
from rigs.scenes import FakeRank, Scene, batch, ns, period, reading


def two_jobs():
    return Scene([FakeRank(0, 100, 0, run="a"), FakeRank(0, 200, 1, run="b")])


def test_a_fault_is_put_on_the_job_that_it_hit():
    assert [(alert.job_id, alert.pid) for alert in two_jobs().run(1).hit([1], 1).run(1).closed] == [("b", 200)]


def test_another_jobs_rank_is_an_outside_culprit():
    (alert,) = two_jobs().run(1).hit([1], 1, pid=100).run(1).closed
    assert (alert.cause, alert.culprit.pid) == ("external", 100)


def test_a_job_ends_once_with_the_sum_of_its_ranks():
    scene = Scene().run(1).hit([0], 1)
    while scene.ranks:
        scene.feed(scene.ranks.pop().send(2, finalized=True, last=True, dropped=5, folded=7))
    (end,) = scene.run(2).of_kind(JobEnd)
    assert scene.outputs[-2].state == "closed"
    assert (end.finalized, end.faults, end.events, end.events_dropped) == (True, 1, 2 * (21 * 20 + 7), 10)
    assert (end.profile.ranks, end.profile.wall_seconds) == (2, pytest.approx(2.1))
    assert end.profile.calls == {"MPI_Send": CallTotal(2, pytest.approx(2e-6), 16)}
    assert (scene.engine.jobs, scene.engine.threads()) == ({}, [])


def test_a_killed_job_still_ends_with_a_profile():
    scene = Scene().run(1)
    while scene.ranks:
        scene.feed(Exited(scene.ranks.pop().pid))
    (end,) = scene.run(1).of_kind(JobEnd)
    assert (end.finalized, end.profile.calls["MPI_Send"].count) == (False, 2)


def test_a_rank_ends_when_it_finalized_and_not_when_a_late_daemon_noticed_its_exit():
    scene = Scene().run(1)
    ranks, scene.ranks = scene.ranks, []
    scene.run(1)
    for rank in ranks:
        scene.feed(Exited(rank.pid))
        scene.feed(rank.send(1, last=True, finalized=True))
    (end,) = scene.run(1).of_kind(JobEnd)
    assert end.end - end.start == pytest.approx(1.1)


def test_a_judges_question_is_an_input_so_that_a_replay_reports_when_the_node_did():
    scene = Scene()
    scene.engine.summarise()
    (first,) = scene.run(1).of_kind(NodeSummary)
    scene.feed(AccountWanted(first.part))
    assert [bool(one.so_far) for one in scene.run(0.1).of_kind(NodeSummary)] == [False, True]


def test_batches_that_come_after_a_ranks_exit_do_not_keep_its_alert_open():
    scene = Scene().run(1).hit([0], 1)
    while scene.ranks:
        scene.feed(Exited(scene.ranks[-1].pid))
        scene.feed(scene.ranks.pop().send(2))
    assert [end.faults for end in scene.run(1).of_kind(JobEnd)] == [len(scene.closed)] == [1]


@given(
    st.lists(st.tuples(st.sampled_from(["hit", "rest", "exit", "last", "finalize"]), st.integers(0, 1)), max_size=12)
)
def test_every_alert_that_opens_closes_once_before_its_job_ends(steps):
    scene = Scene().run(0.2)
    for step, index in [*steps, ("exit", 0), ("exit", 1)]:
        rank, now = scene.ranks[index], scene.ticks / 10
        if step == "hit":
            scene.hit([index], 0.5)
        elif step == "rest":
            scene.run(0.3)
        elif step == "exit":
            scene.feed(Exited(rank.pid))
        else:
            scene.feed(rank.send(now, last=True, finalized=step == "finalize"))
    scene.ranks.clear()
    open_ids = set()
    for output in scene.run(1).outputs:
        if isinstance(output, JobEnd):
            assert not open_ids
        else:
            (open_ids.add if output.state == "open" else open_ids.remove)(output.id)
    assert (open_ids, scene.engine.jobs, scene.engine.threads()) == (set(), {}, [])


def test_a_rank_that_reports_late_joins_the_same_short_job():
    scene = Scene([])
    for rank in (FakeRank(0, 100, 0), FakeRank(1, 101, 1)):
        scene.feed(rank.send(0, finalized=True, last=True))
        scene.run(0.1)
    assert [end.profile.ranks_read for end in scene.run(1).of_kind(JobEnd)] == [2]


def test_the_first_batch_of_an_earlier_program_does_not_take_the_pid_back():
    scene = Scene()
    scene.run(1).feed(Received(1000, 101, batch(run="before exec", pid=101, tid=101, init_ns=ns(-1))))
    assert [(alert.run, alert.pid) for alert in scene.hit([1], 1).run(1).closed] == [("run", 101)]
    assert [end.run for end in scene.of_kind(JobEnd)] == ["before exec"]


def test_a_pid_that_comes_back_in_the_same_run_is_watched_and_both_programs_are_counted():
    scene = Scene().run(1)
    scene.feed(Exited(scene.ranks.pop().pid))
    scene.run(1).ranks.append(FakeRank(1, 101, 1, born=2))
    assert [alert.pid for alert in scene.run(1).hit([1], 1).run(1).closed] == [101]
    while scene.ranks:
        scene.feed(Exited(scene.ranks.pop().pid))
    assert [end.profile.calls["MPI_Send"].count for end in scene.run(1).of_kind(JobEnd)] == [3]


def test_cumulative_drops_are_counted_once():
    scene, rank = Scene([]), FakeRank(0, 100, 0)
    for dropped in (0, 40, 40, 100):
        scene.feed(rank.send(0, dropped=dropped))
    assert scene.engine.tally.events_dropped == 100


def test_a_job_that_claims_huge_totals_can_still_be_published():
    scene = Scene([])
    for thread in range(3):
        scene.feed(FakeRank(0, 100, 0).send(0, thread=thread, totals=b"\xff" * 24, dropped=2**63 - 1, finalized=True))
    (end,) = scene.run(1).of_kind(JobEnd)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(end))["profile"]["calls"]["MPI_Send"]["count"] == 2**64 - 1


def test_one_user_cannot_speak_for_anothers_job():
    scene = Scene().run(1)
    scene.feed(Received(uid=666, pid=300, payload=batch(pid=100, tid=100, finalized=True, sequence=10**6)))
    (alert,) = scene.hit([0], 1).run(1).closed
    assert alert.pid == 100
    assert [end.uid for end in scene.of_kind(JobEnd)] == [666]


def test_a_user_past_the_quota_is_refused_and_others_are_not(monkeypatch):
    monkeypatch.setattr(quotas, "MAX_JOBS_A_USER", 3)
    scene = Scene()
    for number in range(5):
        scene.feed(Received(uid=666, pid=300, payload=batch(run=str(number))))
    assert [(refusal.reason, refusal.uid) for refusal in scene.of_kind(Rejected)] == [("quota", 666)] * 2
    assert len(scene.run(1).hit([0], 1).run(1).closed) == 1


def test_shedding_is_counted_and_keeps_the_events_that_show_a_fault(monkeypatch):
    monkeypatch.setattr(engine, "SCORED_EVENTS_A_TICK", 0)
    scene = Scene(proc=False)
    scene.feed(Received(1, 300, batch([(0, 1e-6)] * 50, [reading(49, 5e-5)], run="busy")))
    assert scene.engine.tally.events_shed == 49
    assert [period(alert) for alert in scene.run(4).hit([1], 1).run(1).closed] == [(4, 5)]


SOUND = batch([(0, 0.01), (1, 0.001)], [reading(0, 0.01, 0.005, 0, 1)], run="other")


@given(st.lists(st.tuples(st.integers(0, len(SOUND) - 1), st.integers(0, 255)), min_size=1, max_size=6))
def test_a_damaged_batch_spoils_nothing_else(changes):
    damaged = bytearray(SOUND)
    for at, value in changes:
        damaged[at] = value
    scene = Scene().run(0.3)
    scene.feed(Received(uid=666, pid=300, payload=bytes(damaged)))
    assert [(alert.rank, period(alert)) for alert in scene.hit([1], 0.6).run(0.7).closed] == [(1, (0.3, 0.9))]
    assert scene.engine.tally.batches + scene.engine.tally.rejected["malformed"] == 2 * 16 + 1
