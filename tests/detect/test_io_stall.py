import pytest

from rankwatch.records.inputs import BLOCKED
from rigs.scenes import Scene, period


def test_a_stall_is_reported_again_only_if_it_is_far_worse():
    scene = Scene(settings={"event_scoring": False}).run(1)
    for seconds in (2, 2, 3, 9):
        scene.ranks[1].asleep, scene.ranks[1].flags = 0.8, BLOCKED
        scene.run(seconds)
        scene.ranks[1].asleep = scene.ranks[1].flags = 0
        scene.run(3)
    assert [(alert.cause, alert.rank, period(alert)) for alert in scene.closed] == [
        ("io", 1, (1, 3)),
        ("io", 1, (17, 26)),
    ]


@pytest.mark.parametrize(("seconds", "flags"), [(0.5, BLOCKED), (10, 0)], ids=["one slow write", "a plain sleep"])
def test_what_is_no_stall(seconds, flags):
    scene = Scene(settings={"event_scoring": False}).run(1)
    scene.ranks[1].asleep, scene.ranks[1].flags = 0.8, flags
    assert scene.run(seconds).alerts == []


@pytest.mark.parametrize(("gap", "expected"), [(1, (1, 6)), (2, (1, 3))])
def test_the_bursts_of_one_checkpoint_are_one_stall(gap, expected):
    scene = Scene(settings={"event_scoring": False}).run(1)
    for seconds, asleep in ((2, 0.8), (gap, 0), (2, 0.8), (3, 0)):
        scene.ranks[1].asleep, scene.ranks[1].flags = asleep, BLOCKED if asleep else 0
        scene.run(seconds)
    assert [period(alert) for alert in scene.closed] == [expected]
