"""Recorded runs of real MPI programs, one for each slowdown and each healthy habit. record.py there makes them."""

import pytest

from rankwatch.lab.training.replay import Replay
from rankwatch.store.models import load_model
from rigs.service import FIXTURES
from rigs.slowdowns import judge, rule_names_the_slow_node, seen_from_the_node_of

RUNS = FIXTURES / "slowdowns"


@pytest.mark.parametrize("run", ["pinned", "unpinned", "crowded", "crowded-threads", "threads"])
def test_each_slowdown_gets_one_right_alert_within_ten_seconds(run):
    verdicts, others = judge(RUNS / "faults" / run)
    assert verdicts
    assert [expected["case"] for expected, report in verdicts if not report] == []
    assert max(report.opened - expected["start"] for expected, report in verdicts) < 10
    assert others == []


def test_faults_that_last_minutes_are_one_alert_each_and_only_the_one_with_a_known_cause_pages():
    verdicts, others = judge(RUNS / "lasting")
    for expected, report in verdicts:
        assert report.alert.end == pytest.approx(expected["end"], abs=1)
    told = [(report.alert.cause, report.alert.severity) for _, report in verdicts]
    assert (told, others) == ([("unknown", "info"), ("external", "page")], [])


def test_a_slow_rank_is_charged_the_time_that_it_lost():
    (_, slow), _ = judge(RUNS / "lasting")[0]
    assert slow.alert.evidence.share == pytest.approx(0.3, abs=0.05)
    assert [(region.where, region.call) for region in slow.alert.evidence.regions] == [("before", "MPI_Bcast")]


@pytest.mark.parametrize(
    "habit", ["ends", "phase", "grow", "imbalance", "shift", "sleep", "master", "garbage", "checkpoint"]
)
def test_healthy_work_raises_nothing(habit):
    replay = Replay(RUNS / "healthy" / habit, load_model())
    assert (list(replay), replay.watched_seconds > 7) == ([], True)


def test_a_serial_stretch_looks_like_a_hang_until_it_ends_and_does_not_page():
    alerts = [alert for _, alert in Replay(RUNS / "healthy/serial", load_model())]
    assert [(alert.state, alert.evidence.finding, alert.severity) for alert in alerts] == [
        ("open", "stuck", "info"),
        ("closed", "long_task", "info"),
    ]


def test_a_node_with_part_of_a_deadlock_leaves_the_verdict_to_prometheus():
    engine = seen_from_the_node_of(0, RUNS / "faults/unpinned")
    (standstill,) = map(engine.hangs.standstill_of, engine.jobs.values())
    assert (standstill.is_long, standstill.all_wait) == (True, True)
    assert engine.open_alerts() == []


def test_the_rule_names_a_node_that_was_slow_from_the_start():
    assert rule_names_the_slow_node(RUNS / "faults/slow-node")
