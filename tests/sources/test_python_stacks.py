"""Which ranks py-spy is run for."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from rankwatch.records.inputs import Position
from rankwatch.sources import python_stacks


@pytest.fixture
def asked(monkeypatch):
    """Each request with its pid. None is answered unless the test does so."""
    requests = []

    def submit(_, pid):
        requests.append((pid, Future()))
        return requests[-1][1]

    monkeypatch.setattr(python_stacks, "ThreadPoolExecutor", lambda *_: SimpleNamespace(submit=submit))
    return requests


def ranks(count, inside, moved_ns=5):
    return [Position(pid, 0, "MPI_Recv", 0, 0, pid < inside, moved_ns, 0, False) for pid in range(count)]


@pytest.mark.parametrize(("count", "inside", "read"), [(128, 0, 0), (128, 3, 3), (128, 64, 128), (2, 0, 2)])
def test_many_ranks_in_a_long_step_are_left_alone(asked, count, inside, read):
    python_stacks.PythonStacks().add_to(ranks(count, inside))
    assert [pid for pid, _ in asked] == list(range(read))


def test_requests_do_not_pile_up_when_the_ranks_move_on(asked):
    stacks = python_stacks.PythonStacks()
    for moved_ns in range(1, 11):
        stacks.add_to(ranks(8, 8, moved_ns))
    waiting = [answer for _, answer in asked if not answer.cancelled()]
    assert len(waiting) == 8
    waiting[0].set_result("step (run.py:3)")
    assert [at.source for at in stacks.add_to(ranks(8, 8, 10))] == ["step (run.py:3)", *[None] * 7]
