"""How a job ended, and what became of its memory."""

import signal

import pytest
from msgspec.structs import replace

from rankwatch.accounting import endings
from rankwatch.accounting.resources import memory_of
from rankwatch.records.account import Ending, Most
from rankwatch.records.inputs import Position, Positions
from rankwatch.records.processes import Allocation, Command, Exit, Processes
from rankwatch.records.profile import JobEnd
from rigs.accounts import GIB, Launch, Step
from rigs.scenes import ns

SEGV, KILL, TERM = ({"signal": number} for number in (signal.SIGSEGV, signal.SIGKILL, signal.SIGTERM))


def computing(step, rank):
    return Step(0.1)


@pytest.mark.parametrize(
    ("exits", "said", "expected", "words"),
    [
        ({1: SEGV, 0: TERM}, {}, ("signal", 1), "rank 1 died of SIGSEGV"),
        ({0: {"code": 15}, 1: SEGV}, {}, ("signal", 1), "rank 1 died of SIGSEGV"),
        ({0: TERM, 1: KILL}, {}, ("signal", 0), "rank 0 was killed by SIGTERM"),
        ({1: KILL, 0: KILL}, {}, ("signal", 1), "rank 1 was killed by SIGKILL"),
        ({1: KILL | {"out_of_memory": True}, 0: TERM}, {}, ("out_of_memory", 1), "rank 1 ran out of memory"),
        ({1: KILL, 0: KILL}, {"abort_code": 7}, ("abort", 1), "rank 1 called MPI_Abort with code 7"),
        ({1: {}, 0: {}}, {"exit_code": 3}, ("exit", 1), "rank 1 exited with code 3 before MPI_Finalize"),
        ({0: KILL, 1: {"code": 3}}, {}, ("exit", 1), "rank 1 exited with code 3 before MPI_Finalize"),
        ({1: {}, 0: {}}, {}, ("unknown", 1), "for a reason that was not seen"),
    ],
)
def test_the_verdict_leads_with_the_rank_that_failed_first(exits, said, expected, words):
    summary = Launch().run(1, lambda *_: Step(0.01, sleep=0.09)).summary(exits, **said)
    assert ((summary.ending.kind, summary.ending.rank), summary.finding) == (expected, "failed")
    assert words in summary.verdict.partition(". ")[0]


@pytest.mark.parametrize(("code", "name"), [(139, "SIGSEGV"), (11, "SIGSEGV"), (137, "SIGKILL"), (1, None)])
def test_where_the_kernel_keeps_no_status_the_launchers_exit_code_names_the_signal(code, name):
    ending = endings.of_job([Ending(kind="unknown", rank=3)], Ending(kind="exit", exit_code=code))
    assert (ending.rank, ending.signal) == (3, name)


@pytest.mark.parametrize(
    ("traits", "kind"),
    [
        ({"interrupted_by": signal.SIGINT}, "cancelled"),
        ({"interrupted_by": signal.SIGTERM, "scheduled": True, "slurm_ending": "time_limit"}, "time_limit"),
        ({"interrupted_by": signal.SIGTERM, "scheduled": True, "slurm_ending": "cancelled"}, "cancelled"),
        ({"interrupted_by": signal.SIGTERM, "scheduled": True}, "signal"),
    ],
)
def test_a_job_that_is_ended_from_outside_has_no_rank_that_failed(traits, kind):
    command = replace(Command(1, 0, "mpirun", "7", 0, Exit(1, code=1)), **traits)
    ending = endings.of_job([Ending(kind="signal", signal="SIGTERM", rank=0)], endings.of_command(command, 0))
    assert (ending.kind, ending.rank) == (kind, None)


def test_an_abort_leads_the_exits_that_it_caused_even_if_one_of_those_is_heard_first():
    heard = [Ending(kind="exit", exit_code=2, rank=0, time=5.0), Ending(kind="abort", exit_code=7, rank=1, time=5.01)]
    assert endings.first_failure(heard) == heard[1]


def test_an_abort_whose_last_batch_was_lost_is_known_by_the_ranks_beacon():
    launch = Launch().run(1, computing)
    launch.scene.feed(Positions([Position(launch.processes[1].pid, 0, "MPI_Abort", 0, 0, True, ns(1), 0, False)]))
    assert "rank 1 called MPI_Abort with code 2" in launch.summary({1: {"code": 2}, 0: TERM}).verdict


def test_the_peak_is_that_of_a_rank_and_not_of_the_launcher():
    (account,) = Launch().run(1, computing).end().accounts
    launcher = replace(account, ranks=0, memory=replace(account.memory, greatest=Most(GIB)))
    assert memory_of([account, launcher]).peak_bytes == GIB / 8


@pytest.mark.parametrize(("rest", "shown"), [(80 << 20, 40 << 20), (GIB, GIB)], ids=["a launcher", "a serial step"])
def test_the_launchers_memory_does_not_stand_for_that_of_small_ranks(rest, shown):
    (account,) = Launch().run(1, computing).end().accounts
    accounts = [
        replace(account, ranks=ranks, memory=replace(account.memory, peak_bytes=size))
        for ranks, size in ((2, 40 << 20), (0, rest))
    ]
    assert memory_of(accounts).nodes[0].peak_bytes == shown


def test_steady_growth_is_told_while_the_job_runs_with_when_it_will_reach_the_limit():
    launch = Launch(allocation=Allocation(memory_bytes=4 * GIB, memory_limited=True))
    launch.processes[1].bytes_a_second = GIB / 8
    summary = launch.run(10, computing).so_far()
    growth = summary.memory.growth
    assert (summary.finding, growth.rank, summary.memory.peak_bytes) == ("memory_growth", 1, 11 * GIB / 8)
    assert (growth.bytes_a_second, growth.seconds_to_limit) == pytest.approx((GIB / 8, 20), rel=0.03)


@pytest.mark.parametrize("filled_after", [1, 5, 8])
def test_memory_that_is_filled_and_then_stays_is_no_growth(filled_after):
    launch = Launch()
    for _ in range(100):
        for process in launch.processes:
            process.bytes_a_second = GIB * min(1 / filled_after, 1 / max(launch.now, 0.1))
        launch.run(0.1, computing)
    summary = launch.summary()
    assert (summary.memory.growth, summary.finding) == (None, "well")


def test_a_node_agent_does_not_wait_for_the_exit_of_ranks_that_wait_for_it():
    launch = Launch().run(1, lambda *_: Step(0.1))
    launch.scene.feed(Processes([], own_job=True))
    for process in launch.processes:
        launch._send(process, launch.now, [], [], last=True, finalized=True)
    assert len(launch.scene.run(0.2).of_kind(JobEnd)) == 1
