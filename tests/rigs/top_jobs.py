"""Made-up jobs of every kind for `top`. As a program, it shows them."""

import os
import sys
from functools import cache

from msgspec.structs import replace

from rankwatch.records.samples import Activity
from rankwatch.records.status import RunningJob
from rankwatch.summary.functions import Names
from rankwatch.summary.whole_job import summarise
from rankwatch.views.top.sources import Detail, ListedJob, Listing
from rigs import answers
from rigs.accounts import Launch, Step
from rigs.entries import opened
from rigs.sampling import profile_of

HOSTILE = "[red]a[/] \x1b]0;owned\x07\x1b[2J\n\u202e漢字"


def _so_far(scene):
    return summarise([scene.engine.end_of(job) for job in scene.engine.jobs.values()], scene.engine.open_alerts())


def _healthy():
    stacks = [(0, Activity.COMPUTING, 0.02, "*solve main")] * 70 + [(0, Activity.MPI, 0.02, "MPI_Wait *halo main")] * 5
    stacks += [(0, Activity.COMPUTING, 0.02, "dgemm *update main")] * 25
    summary = Launch(4).run(2, lambda number, rank: Step(compute=0.095), transfer=0.005).so_far()
    return replace(summary, functions=Names(profile_of(*stacks), 0, 0).functions({}))


def _uneven():
    return (
        Launch(4, bytes_a_second=1 << 25).run(6, lambda number, rank: Step(compute=0.1 if rank == 2 else 0.03)).so_far()
    )


def _hung():
    scene = answers.job(0, 0).run(4)
    for rank, position in zip(scene.ranks, [{}, {"inside": False}], strict=True):
        rank.silent, rank.position = True, position
    return _so_far(scene.run(12))


def _hostile():
    summary = summary_of("healthy")
    functions = replace(summary.functions, top=[replace(one, name=HOSTILE) for one in summary.functions.top])
    memory = replace(summary.memory, nodes=[replace(node, host=HOSTILE) for node in summary.memory.nodes])
    return replace(
        summary, program=HOSTILE, user=HOSTILE, verdict=f"{HOSTILE} ran. " * 40, functions=functions, memory=memory,
        alerts=[opened(host=HOSTILE)],
    )  # fmt: skip


KINDS = {
    "healthy": _healthy,
    "uneven": _uneven,
    "faulty": lambda: _so_far(answers.robbed(answers.job(0, 0, 0, 0).run(4), [1], 4)),
    "hung": _hung,
    "crashed": lambda: (
        Launch().run(2, lambda number, rank: Step(compute=0.1)).summary({1: {"signal": 11}, 0: {"signal": 15}})
    ),
    "large": answers.large,
    "hostile": _hostile,
}


@cache
def summary_of(kind):
    return KINDS[kind]()


def listed(job_id, summary, own=True):
    job = RunningJob(
        job_id=str(job_id), step=None, account=None, run=str(job_id), uid=os.getuid(), user=summary.user or "user1",
        program=summary.program, ranks=summary.ranks, ranks_here=summary.ranks, seconds=summary.run_seconds, faults=0,
        lost_seconds=0.0,
    )  # fmt: skip
    still_open = [alert for alert in summary.alerts if alert.state == "open"]
    return ListedJob((job_id,), job, still_open, (lambda: Detail(summary)) if own else None)


class MadeUp:
    def __init__(self, kinds):
        self._jobs = [listed(number, summary_of(kind)) for number, kind in enumerate(kinds, 101)]

    def listing(self):
        return Listing(["n0"], list(self._jobs))


if __name__ == "__main__":
    from rankwatch.views.top.app import Top

    Top([MadeUp(sys.argv[1:])]).run(mouse=False)
