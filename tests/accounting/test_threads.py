"""How many threads a job keeps busy."""

import pytest
from msgspec.structs import replace

from rankwatch.accounting import node
from rankwatch.accounting.processes import Family, Group, ProcessTable
from rankwatch.records.processes import Command, Exit, Processes, ProcessUse, Work
from rankwatch.summary.whole_job import summarise
from rigs.scenes import ns


@pytest.mark.parametrize(("rank", "most"), [(0, 2), (None, 1)], ids=["a rank", "a command"])
def test_two_processes_are_two_threads_of_a_rank_but_not_of_a_command_without_mpi(rank, most):
    table, group = ProcessTable(), Group(job=(1000, "1"))
    group.families[100] = Family(group, rank=rank)
    table.claim(100, group.families[100])
    parent = ProcessUse(100, 1, "solver", ns(0), ns(1), Work(), busy_threads=1)
    child = ProcessUse(101, 100, "solver", ns(0.5), ns(1), Work(), parent_born_ns=ns(0), busy_threads=1)
    table.take(Processes([parent, child]))
    assert group.busy_threads() == (2, most)


@pytest.mark.parametrize(
    ("seconds", "code", "in_mpi", "finding"),
    [(5, 0, False, "launch"), (5, 1, False, "failed"), (5, None, False, "well"), (12, None, False, "launch"),
     (5, 0, True, "idle")],
    ids=["finished", "failed", "still setting up", "running", "in MPI_Init"],
)  # fmt: skip
def test_copies_of_a_program_without_mpi_under_a_launcher_are_pointed_out(seconds, code, in_mpi, finding):
    table, group = ProcessTable(), Group()
    group.families[99] = Family(group)
    table.claim(99, group.families[99])
    copy = ProcessUse(100, 99, "blast", ns(0), ns(seconds), Work(seconds), busy_threads=1, in_mpi=in_mpi)
    copies = [replace(copy, pid=100 + rank, launched_as=(rank, 2), cpus=(rank,)) for rank in (0, 1)]
    table.take(Processes([ProcessUse(99, 1, "mpirun", ns(0), ns(seconds), Work()), *copies]))
    command = Command(99, 0, "blast", "7", 0, None if code is None else Exit(ns(seconds), code))
    account = node.of_command(node.Span("n1", 0, seconds, 0), command, group, table, None)
    summary = summarise([], [], command=(command, account))
    assert (summary.finding, "2 copies of it ran" in summary.verdict) == (finding, finding == "launch")
    assert "no faults" not in summary.verdict  # none are looked for without MPI
