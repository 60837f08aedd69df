import pytest

from rankwatch.records.inputs import CONFINED
from rigs.scenes import FakeRank, Scene, period


def test_ranks_that_are_bound_to_one_core_are_told_so_once():
    scene = Scene([FakeRank(rank, 100 + rank, 0, lost=0.5, flags=CONFINED) for rank in range(2)])
    for lost in (0.5, 0, 0.5, 0):
        scene.ranks[0].lost = scene.ranks[1].lost = lost
        scene.run(5)
    assert [(a.cause, a.ranks, a.evidence.finding, a.severity) for a in scene.closed] == [
        ("own_job", [0, 1], "crowded", "info")
    ]


@pytest.mark.parametrize(("seconds", "flags"), [(1, CONFINED), (10, 0)], ids=["briefly", "with cores to spare"])
def test_what_is_no_oversubscription(seconds, flags):
    assert Scene([FakeRank(rank, 100 + rank, 0, lost=0.5, flags=flags) for rank in range(2)]).run(seconds).alerts == []


def test_a_serial_stretch_does_not_end_it():
    scene = Scene([FakeRank(rank, 100 + rank, 0, flags=CONFINED) for rank in range(2)]).run(1)
    for seconds, lost in ((3, 0.5), (1, 0), (3, 0.5), (3, 0)):
        scene.ranks[0].lost = scene.ranks[1].lost = lost
        scene.run(seconds)
    assert [period(alert) for alert in scene.closed] == [(1, 8)]
