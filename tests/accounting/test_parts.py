"""Every second of the cores that a job holds goes to the right part."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rankwatch.accounting.spending import CallerTime, Stretch, completed, of_rank
from rankwatch.records.account import Spent
from rankwatch.records.advice import Advice
from rankwatch.records.processes import Allocation, Work
from rankwatch.records.samples import Activity
from rankwatch.records.wire import CALL, COMPUTE, CONTEXT
from rankwatch.summary.comparison import compare
from rankwatch.summary.verdict import with_advice_in_verdict
from rankwatch.summary.whole_job import summarise
from rankwatch.views.summary.text import detail_lines, split_line
from rankwatch.wording.text import alert_words
from rigs.accounts import GIB, Launch, Step, shares
from rigs.answers import job, summary_of
from rigs.scenes import Scene


def computing(step, rank):
    return Step(0.1)


def taking_turns(step, rank):
    return Step(0.08 if step % 2 == rank else 0.0)


CASES = {
    "well": (lambda: Launch().run(5, computing), {"useful": 1}),
    "idle by sleep": (lambda: Launch().run(5, lambda *_: Step(0.006, sleep=0.094)), {"useful": 0.06, "idle": 0.94}),
    "idle by too few threads": (lambda: Launch(cores_a_rank=4).run(5, computing), {"useful": 0.25, "idle": 0.75}),
    "well with threads": (lambda: Launch(cores_a_rank=4, workers=3).run(5, computing), {"useful": 1}),
    "idle by too few ranks": (
        lambda: Launch(allocation=Allocation(cpus=tuple(range(8)), memory_bytes=GIB)).run(5, computing),
        {"useful": 0.25, "idle": 0.75},
    ),
    "well on cores with two hardware threads": (
        lambda: Launch(cores_a_rank=2, cores=[(0, 1), (2, 3), (4, 5)]).run(5, computing),
        {"useful": 1},
    ),
    "idle by spinning": (
        lambda: Launch(activities={Activity.SPINNING: 3, Activity.COMPUTING: 2}).run(5, computing),
        {"useful": 0.4, "idle": 0.6},
    ),
    "io by formatting": (
        lambda: Launch(activities={Activity.FILE: 4, Activity.COMPUTING: 1}).run(5, computing),
        {"useful": 0.2, "io": 0.8},
    ),
    "io by MPI": (lambda: Launch().run(5, lambda *_: Step(0.05, mpi_io=0.05)), {"useful": 0.5, "io": 0.5}),
    "io by one rank": (
        lambda: Launch().run(5, lambda _, rank: Step(0.04, fsync=0.06 * (rank == 0))),
        {"useful": 0.4, "io": 0.3, "imbalance": 0.3},
    ),
    "stopped": (
        lambda: Launch().run(5, lambda _, rank: Step(0.09, stopped=0.01 * rank)),
        {"useful": 0.9, "stopped": 0.05, "imbalance": 0.05},
    ),
    "imbalance by turns": (
        lambda: Launch().run(5, taking_turns, transfer=0.02),
        {"useful": 0.4, "imbalance": 0.4, "communication": 0.2},
    ),
    "communication": (lambda: Launch().run(5, lambda *_: Step(0.04), 0.06), {"useful": 0.4, "communication": 0.6}),
    "startup": (lambda: Launch(startup=3).run(2, computing), {"useful": 0.4, "startup": 0.6}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_waste_has_its_share_and_leads_the_verdict(case):
    make, expected = CASES[case]
    summary = make().summary()
    assert shares(summary) == pytest.approx(expected, abs=0.01)
    assert (summary.finding, "ran well" in summary.verdict) == (case.split()[0], case.startswith("well"))


@pytest.mark.parametrize("case", CASES)
def test_a_running_job_has_the_account_of_one_that_has_ended(case):
    make, expected = CASES[case]
    summary = make().so_far()
    assert shares(summary) == pytest.approx(expected, abs=0.01)
    assert summary.ending.kind == "running"


@pytest.mark.parametrize(("inside", "part"), [(False, "useful"), (True, "imbalance")])
def test_a_rank_that_sends_nothing_while_the_others_go_on_is_placed_by_its_beacon(inside, part):
    scene = job(0, 0).run(1)
    scene.ranks[1].silent, scene.ranks[1].position = True, {"inside": inside}
    (running,) = scene.run(9).engine.jobs.values()
    found = shares(summarise([scene.engine.end_of(running)], []))
    assert ("unseen" in found, found[part] > 0.35) == (False, True)


def test_ranks_on_two_nodes_that_take_turns_are_found_waiting():
    ends = [Launch(1, size=2, first=rank).run(5, taking_turns, transfer=0.02).end() for rank in (0, 1)]
    ends[1] = replace(ends[1], host="n2", accounts=[replace(ends[1].accounts[0], host="n2")])
    summary = summarise(ends, [])
    assert shares(summary) == pytest.approx({"useful": 0.4, "imbalance": 0.4, "communication": 0.2}, abs=0.02)
    assert "take turns" in summary.verdict
    assert summary.efficiency.load_balance > 0.98  # which is over the whole run, by its definition


def test_a_restart_of_the_daemon_leaves_the_run_whole():
    launch = Launch(cores_a_rank=2, workers=1, startup=1).run(6, lambda *_: Step(0.02, mpi_io=0.04), transfer=0.04)
    summary = launch.restart_daemon().run(3, computing).summary()
    assert summary.run_seconds == pytest.approx(10, abs=0.05)
    assert shares(summary) == pytest.approx(
        {"useful": 0.66, "io": 0.12, "communication": 0.12, "startup": 0.1}, abs=0.01
    )


def test_what_only_the_earlier_daemon_saw_is_handed_over():
    def launch():
        return Launch(bytes_a_second=50 << 20).run(6, lambda *_: Step(0.03, sleep=0.03, fsync=0.04))

    whole, resumed = (one.run(4, computing).summary() for one in (launch(), launch().restart_daemon(handing_over=True)))
    assert shares(resumed) == pytest.approx(shares(whole), abs=0.01)
    assert (resumed.io.pattern, resumed.unwatched) == ("syncs", [])
    assert resumed.timeline.rows == whole.timeline.rows
    assert resumed.regions[0].core_seconds == pytest.approx(whole.regions[0].core_seconds)
    assert resumed.memory.course == pytest.approx(whole.memory.course, rel=0.1)


def test_a_job_holds_the_cores_to_which_it_binds_itself_after_its_start():
    launch = Launch(ranks=1, cores_a_rank=4).run(0.2, computing)
    launch.processes[0].cpus = (0,)
    assert launch.run(5, computing).summary().cores.held == 1


def test_sleep_between_polls_is_idle_and_not_communication():
    end = Launch().run(5, lambda *_: Step(0.02), transfer=0.08).end()
    account = replace(end.accounts[0], spent=Spent(computing=2, mpi=1, mpi_asleep=7), napped_seconds=7)
    found = shares(summarise([replace(end, accounts=[account])], []))
    assert found == pytest.approx({"useful": 0.2, "communication": 0.1, "idle": 0.7}, abs=0.01)


def test_the_samples_in_mpi_io_take_nothing_from_those_in_formatting():
    caller, work = CallerTime(outside=Stretch(60), mpi_file=Stretch(40)), Work(100, 38, written_bytes=1e11)
    samples = {Activity.COMPUTING: 30, Activity.FILE: 30, Activity.MPI_FILE: 2}
    spent = of_rank(caller, work, Stretch(), samples, {})
    assert (spent.formatting, spent.computing, spent.mpi_file) == pytest.approx((30, 30, 40), abs=0.3)


def test_waiting_for_a_rank_that_writes_is_not_blamed_on_the_decomposition():
    said = " ".join(detail_lines(CASES["io by one rank"][0]().summary()))
    assert ("fsync" in said, "decomposition" in said) == (True, False)


def test_a_job_with_few_calls_gets_no_verdict_on_its_balance():
    summary = Launch().run(0.2, lambda _, rank: Step(0.1 * rank)).summary()
    assert (summary.finding, "too few MPI calls" in summary.verdict) == ("unknown", True)


def test_an_end_that_was_stored_without_accounts_is_never_said_to_have_run_well():
    summary = summarise([replace(Launch().run(5, lambda *_: Step(0.01, sleep=0.09)).end(), accounts=[])], [])
    assert (summary.finding, "outside MPI" in summary.verdict) == ("unknown", True)


@pytest.mark.parametrize(
    ("change", "make"),
    [
        ("io", lambda: Launch(1, 2, workers=1).run(10, lambda *_: Step(0.05, fsync=0.05))),
        ("threads", lambda: Launch(1, 2).run(10, computing)),
        ("stopped", lambda: Launch(1, 2, workers=1).run(5, computing).run(5, lambda *_: Step(stopped=0.1))),
        ("startup", lambda: Launch(1, 2, workers=1, startup=5).run(5, computing)),
    ],
)
def test_compare_names_the_part_that_grew(change, make):
    launch = make()
    if change in ("io", "stopped"):  # the other thread waits with it
        process = launch.processes[0]
        process.work = replace(process.work, cpu_seconds=10)
    assert compare(Launch(1, 2, workers=1).run(5, computing).summary(), launch.summary()).change == change


@settings(max_examples=15)
@given(st.lists(st.lists(st.floats(0, 0.02), min_size=5, max_size=5), min_size=1, max_size=3), st.integers(1, 3))
def test_the_parts_add_up_and_the_verdict_agrees_with_the_next_line(steps, cores):
    transfer = 0.1 - max(map(sum, steps))
    summary = Launch(len(steps), cores, startup=0.3).run(1, lambda _, rank: Step(*steps[rank]), transfer).summary()
    assert sum(part.core_seconds for part in summary.parts) == pytest.approx(summary.core_seconds, abs=1e-4)
    assert summary.core_seconds == pytest.approx(1.3 * cores * len(steps), abs=0.01)
    percent = next(word for word in summary.verdict.split() if word.endswith("%"))
    assert f" {percent} " in split_line(summary)


def test_a_main_loop_that_begins_after_thousands_of_other_call_sites_is_kept():
    scene = job(0)
    (rank,) = scene.ranks
    for first in range(0, 3000, 100):
        rows = [(site + 1, 8 * site, 0, 0, CALL, 0) for site in range(first, first + 100)]
        events = [(at, 1e-5) for at in range(100)]
        scene.feed(rank.send(first / 1e5, contexts=np.array(rows, CONTEXT), events=events, readings=[]))
    rows = [(5000 + site, 800_000 + 8 * site, 0, 0, COMPUTE, 0) for site in range(100)]
    rank.silent = True
    for _ in range(20):
        events = [(at, 1e-3) for at in range(100)]
        scene.run(0.1).feed(rank.send(scene.ticks / 10, contexts=np.array(rows, CONTEXT), events=events, readings=[]))
    covered = sum(region.core_seconds for region in summary_of(scene.run(0.1)).regions if not region.in_mpi)
    assert covered >= 0.95 * 2.1


def test_time_in_the_run_queue_before_a_restart_of_the_daemon_is_known():
    whole = completed(CallerTime(), CallerTime(outside=Stretch(10)), off=3, queued=2, missed=10)
    assert (whole.unseen, whole.outside) == (1, Stretch(9, 0, 2))


def test_mpirun_in_a_batch_script_is_one_launch_although_only_its_other_node_is_in_a_step():
    ends = [Launch(ranks=1, size=2, first=rank).run(1, lambda *_: Step(0.1)).end() for rank in (0, 1)]
    assert summarise([replace(ends[0], step=None), replace(ends[1], host="n2", step="0")], []).launches == 1


def test_a_job_that_computes_wastefully_is_not_said_to_have_run_well():
    summary = Launch().run(2, lambda *_: Step(0.1)).summary()
    advice = Advice(cause="It allocates often.", evidence="", remedy="", gain=0.5)
    said = with_advice_in_verdict(replace(summary, advice=[advice])).verdict
    assert ("ran well" in summary.verdict, "ran well" in said, said.endswith(advice.cause)) == (True, False, True)


def test_the_system_time_of_mpis_copies_is_not_taken_for_that_of_file_io():
    caller = CallerTime(outside=Stretch(80, asleep=20), mpi=Stretch(20))
    work, samples = Work(80, system_seconds=18, sync_seconds=20), {Activity.COMPUTING: 57, Activity.MPI: 5}
    spent = of_rank(caller, work, Stretch(), samples, {})
    assert (spent.file_kernel, spent.computing) == pytest.approx((3, 57), abs=0.4)


def test_crowding_by_a_jobs_own_threads_is_taken_from_their_spinning_and_not_from_their_work():
    end = Launch().run(10, lambda *_: Step(0.1)).end()
    (alert,) = Scene().run(1).hit([1], 1).run(1).closed
    evidence = replace(alert.evidence, finding="crowded", measurements={"delay_seconds": 4.0})
    alert = replace(alert, cause="own_job", culprit=None, lost_seconds=14, evidence=evidence)
    account = replace(end.accounts[0], spent=Spent(computing=4, spinning=16, queued=20))
    summary = summarise([replace(end, accounts=[account])], [alert])
    assert shares(summary) == pytest.approx({"useful": 0.2, "idle": 0.4, "fault": 0.4}, abs=0.01)
    assert alert_words(alert).startswith("core shared within the job on n1")
