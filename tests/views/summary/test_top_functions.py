import os
import subprocess
import time

import pytest
from msgspec.structs import replace

from rankwatch.accounting.functions import FunctionTimes, differences, joined
from rankwatch.records.alert import Region
from rankwatch.records.functions import FunctionProfile
from rankwatch.records.profile import CallTotal
from rankwatch.records.samples import Activity, Function, Stack, StackSamples
from rankwatch.summary.comparison import compare
from rankwatch.summary.functions import Names, call_words, function_lines, function_words, python_caveats
from rankwatch.summary.whole_job import summarise
from rankwatch.views.summary.flamegraph import collapsed_stacks
from rankwatch.wording.explanation import place_words
from rankwatch.wording.ranks import difference_words
from rankwatch.wording.text import describe_end, program_of
from rigs.accounts import Launch, Step
from rigs.sampling import build_activities, made_up_samples, profile_of


def ranks_that_remesh(*counts, samples=100):
    """Each rank has that many of its samples in `remesh`, 50 in `solve`, and waits for the rest."""
    stacks = []
    for rank, count in enumerate(counts):
        stacks += [(rank, Activity.ALLOCATOR, 0.02, "malloc *remesh main")] * count
        stacks += [(rank, Activity.COMPUTING, 0.02, "*solve main")] * (samples // 2)
        stacks += [(rank, Activity.MPI, 0.02, "MPI_Wait *halo main")] * (samples // 2 - count)
    return stacks


def test_the_late_rank_is_told_by_the_function_in_which_it_differs():
    found = differences(profile_of(*ranks_that_remesh(2, 1, 3, 41)))
    assert list(map(difference_words, found)) == ["Rank 3 spends 41% in remesh; the others 2%."]


def test_a_difference_that_chance_could_give_is_not_told():
    assert differences(profile_of(*ranks_that_remesh(1, 4, samples=10))) == []


def test_an_alert_compares_the_last_seconds_and_not_the_whole_run():
    times = FunctionTimes()
    for counts in [(0, 0)] * 40 + [(0, 40)] * 5:
        times.add(made_up_samples(*ranks_that_remesh(*counts)), {0: 0, 1: 1})
    assert [(one.rank, one.function) for one in times.recent_differences()] == [(1, "remesh")]
    assert differences(times.profile()) == []


def test_unnamed_code_is_given_under_its_nearest_named_caller():
    stacks = [(0, Activity.FILE, 0.02, "? sprintf *convert write")] * 30 + [
        (0, Activity.COMPUTING, 0.02, "*force")
    ] * 10
    functions = Names(profile_of(*stacks), 0, 0).functions({})
    assert [(function_words(one), one.share) for one in functions.top] == [
        ("unnamed code of libc.so.6 under sprintf", 0.75),
        ("force (solver)", 0.25),
    ]
    assert list(map(call_words, functions.calls)) == ["sprintf, called from convert (solver) under write"]
    assert Names(profile_of(*stacks[:29]), 0, 0).functions({}) is None


def test_unnamed_code_under_the_threads_runtime_is_one_row_and_gets_a_remedy():
    stacks = [(0, Activity.COMPUTING, 0.02, frames) for frames in ("*? GOMP_parallel", "*? start_thread", "*?")] * 20
    end = Launch().run(2, lambda *_: Step(0.1)).end()
    summary = summarise([replace(end, accounts=[replace(end.accounts[0], functions=profile_of(*stacks))])], [])
    top, remedy = function_lines(summary)
    assert (top.endswith(": 100% unnamed code of solver."), "keep the symbols of solver" in remedy) == (True, True)


def test_a_name_that_the_kernel_has_cut_is_given_whole():
    functions = FunctionProfile(paths=["/lib/libc.so.6", "/bin/raxmlHPC-PTHREADS-AVX"])
    account = replace(Launch().run(1, lambda *_: Step(0.1)).end().accounts[0], functions=functions)
    assert [program_of(name, [account]) for name in ("raxmlHPC-PTHREA", "raxml")] == ["raxmlHPC-PTHREADS-AVX", "raxml"]


def test_an_mpi_call_that_a_library_makes_is_placed_at_the_users_line(tmp_path):
    program = build_activities(tmp_path)
    listed = [line.split() for line in subprocess.check_output(["nm", program], text=True).splitlines()]
    address = next(int(row[0], 16) for row in listed if row[-1] == "compute")
    functions = [Function("MPI_Barrier", "/mpi"), Function("", "/h5"), Function("H5Fclose", "/h5")]
    stack = Stack(1, 1, Activity.MPI, 1.0, (0, 1, 2, 3), (5, 99, 7, address), own=3, site=1)
    times = FunctionTimes()
    times.add(StackSamples(0, functions=[*functions, Function("compute", str(program))], stacks=[stack]), {1: 0})
    place = Names(times.profile(), os.getuid(), time.time()).in_users_code(lambda at: place_words(at, lambda _: None))
    region = Region("in", "MPI_Barrier", "h5", 100, "/h5", [0])
    assert place(region).startswith("MPI_Barrier at compute (activities.c:")
    assert place(region).endswith(") through H5Fclose")
    assert place(replace(region, offset=200)) == "MPI_Barrier at h5+0xc8"


def python_job(folder, second_line, mpi_seconds, caller=None):
    """Of its 20 s, 14 are at the script's second line, and 6 at its first."""
    (script := folder / "run.py").write_text(f"x = work()\n{second_line}\n")
    os.utime(script, (0, 0))
    names = [Function("step", str(script)), Function("run", "<frozen runpy>"), Function("eval", "/none/python3.11")]
    names.append(caller or Function("<module>", str(script)))
    activities = [Activity.MPI] * (10 * mpi_seconds) + [Activity.COMPUTING] * (200 - 10 * mpi_seconds)
    native = [Stack(1, 1, activity, 0.1, (2,), (0,)) for activity in activities]
    lines = [Stack(1, 1, Activity.COMPUTING, spent, (0, 3, 1), (line, 3, 88), 0) for line, spent in ((1, 6), (2, 14))]
    (times := FunctionTimes()).add(StackSamples(0, [], None, names, native, lines), {1: 0})
    end = Launch().run(10, lambda *_: Step(0.1)).end()
    return replace(
        end, uid=os.getuid(), program="python3.11", accounts=[replace(end.accounts[0], functions=times.profile())],
        profile=replace(end.profile, calls={"MPI_Barrier": CallTotal(100, mpi_seconds, 0)}),
    )  # fmt: skip


@pytest.mark.parametrize("caller", [Function("<module>", "<string>"), Function("_bootstrap", "/lib/threading.py")])
def test_a_python_job_is_not_named_after_what_a_thread_or_a_command_line_calls(tmp_path, caller):
    assert summarise([python_job(tmp_path, "", 0, caller)], []).program == "python3.11"


def test_a_python_job_is_named_after_its_script(tmp_path):
    end = python_job(tmp_path, "", 0)
    assert (summarise([end], []).program, describe_end(end).partition(":")[0]) == ("run.py", "run.py")
    assert summarise([replace(end, program="lmp")], []).program == "lmp"


@pytest.mark.parametrize(
    ("line", "mpi_seconds", "said"),
    [
        ("comm.Barrier()", 13, "Top Python lines, as shares of the CPU time: 30% step (run.py:1)."),
        ("y = x @ x; comm.Barrier()", 1, "Top Python lines, as shares of the CPU time: 70% step (run.py:2); 30%"),
        ("solver.solve()", 13, "Top Python lines (time in MPI included), as shares of the CPU time: 70%"),
    ],
)
def test_a_python_line_that_only_waits_in_mpi_is_not_listed_as_hot(tmp_path, line, mpi_seconds, said):
    assert next(function_lines(summarise([python_job(tmp_path, line, mpi_seconds)], []))).startswith(said)


def test_python_lines_that_miss_the_end_of_the_run_say_so():
    names, times = [Function("step", "/w/run.py")], FunctionTimes()
    stack = Stack(1, 1, Activity.COMPUTING, 0.1, (0,), (1,), 0)
    times.add(StackSamples(0, [], None, names, [stack] * 80, [stack]), {1: 0})
    assert python_caveats(Names(times.profile(), 0, 0).functions({})) == ""
    times.add(StackSamples(0, [], None, names, [stack] * 20), {1: 0})
    assert python_caveats(Names(joined([times.profile()]), 0, 0).functions({})) == " (first 80% of the run)"


def test_the_interpreters_functions_are_not_given_where_the_lines_are(tmp_path):
    summary = summarise([python_job(tmp_path, "", 0)], [])
    assert [line[:16] for line in function_lines(summary)] == ["Top Python lines"]
    assert "ran" not in compare(summary, replace(summary, program="python3.11")).verdict
    stacks = [(0, Activity.COMPUTING, 0.02, "*_PyEval_EvalFrameDefault"), (1, Activity.MPI, 0.02, "*poll")] * 100
    assert differences(profile := profile_of(*stacks)) and not Names(profile, 0, 0).functions({}).differences


def test_a_place_is_not_named_for_a_call_that_only_mpi4py_made(tmp_path):
    region = Region("before", "MPI_Comm_size", "MPI.cpython-311.so", 100, None, [0])
    assert place_words(region, str) == "the Python code between MPI calls"
    summary = summarise([python_job(tmp_path, "", 0)], [])
    regions = [replace(one, key=f"before MPI_Comm_size {region.module}+0x64") for one in summary.regions]
    comparison = compare(*[replace(summary, regions=regions)] * 2)
    assert (comparison.regions, [one.what for one in comparison.functions]) == ([], ["step (run.py)"])


def test_a_flame_graph_has_one_line_for_each_stack_from_the_outermost_frame():
    profile = profile_of((0, Activity.FILE, 0.5, "? *a;b main"), (1, Activity.COMPUTING, 1.5, "*main"))
    assert collapsed_stacks(profile) == b"main [solver] 1500\nmain [solver];a,b [solver];[libc.so.6] 500\n"
    assert collapsed_stacks(FunctionProfile()) == b""
