"""Each rule on a made-up job of 10 s whose measurements are known, and on the nearest job that must not get it."""

import os
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from rankwatch.accounting.functions import FunctionTimes
from rankwatch.advice import rules
from rankwatch.advice.table import RULES
from rankwatch.records.account import Ending, Spent
from rankwatch.records.launch_setting import LaunchSetting
from rankwatch.records.processes import Allocation, FileUse, Work
from rankwatch.records.profile import CallTotal
from rankwatch.records.samples import Activity, Function, Stack, StackSamples
from rankwatch.sources.processes.launch_setting import setting_of
from rankwatch.summary.whole_job import summarise
from rankwatch.views.run_summary import closing_lines
from rankwatch.views.summary.page import render
from rigs.accounts import GIB, Launch, Step

SLURM = LaunchSetting("srun", "slurm")


def summary_of(step=lambda *_: Step(0.1), transfer=0.0, calls=None, launch=None, **changes):
    end = Launch(**launch or {}).run(10, step, transfer).end()
    totals = {f"MPI_{name}": CallTotal(*total) for name, total in (calls or {}).items()}
    profile = replace(end.profile, calls=totals or end.profile.calls)
    return summarise([replace(end, profile=profile, accounts=[replace(end.accounts[0], **changes)])], [])


def gains(summary):
    return {one.rule: one.gain for one in summary.advice}


def sampled(*rows):
    """Each row is a share, an activity, a function and its file."""
    times, functions = FunctionTimes(), [Function(name, f"/none/{file}") for _, _, name, file in rows]
    stacks = [
        Stack(100 + rank, 1, activity, 0.1, (at,), (0,))
        for at, (share, activity, _, _) in enumerate(rows)
        for rank in (0, 1) * round(100 * share)
    ]
    times.add(StackSamples(0, functions=functions, stacks=stacks), {100: 0, 101: 1})
    return times.profile()


def communicating(calls, **changes):
    return summary_of(lambda *_: Step(0.04), 0.06, calls, **changes)


def in_files(spent, work, **changes):
    """Half of each rank's time."""
    return summary_of(spent=Spent(computing=10, **spent), work=Work(cpu_seconds=20, **work), **changes)


def test_every_file_of_a_rule_is_in_the_table_and_in_the_docs():
    assert {path.stem for path in Path(rules.__file__).parent.glob("[a-z]*.py")} == set(RULES)
    docs = (Path(__file__).parents[2] / "docs/users/advice.md").read_text()
    assert set(RULES) <= set(re.findall(r"`(\w+)`", docs))


def test_a_healthy_job_gets_no_advice():
    assert summary_of(lambda *_: Step(0.095), 0.005).advice == []


def test_a_large_loss_that_no_rule_explains_gets_no_advice():
    turns = summary_of(lambda number, rank: Step(0.1 if number % 2 == rank else 0.02))
    large_messages = communicating({"Send": (200_000, 12.0, 200_000 << 16)})
    assert [(one.finding, one.advice) for one in (turns, large_messages)] == [("imbalance", []), ("communication", [])]


def test_uneven_work_gains_what_the_others_wait():
    assert gains(summary_of(lambda _, rank: Step(0.1 if rank else 0.04))) == {"imbalance": pytest.approx(0.3, abs=0.01)}


@pytest.mark.parametrize(
    ("ending", "advised"),
    [(Ending(kind="exit", exit_code=1), False), (Ending(kind="signal", signal="SIGSEGV"), False),
     (Ending(kind="time_limit"), True), (Ending(kind="signal", signal="SIGTERM"), True)],
)  # fmt: skip
def test_a_job_that_broke_is_not_told_how_to_be_faster_but_one_that_was_cut_short_is(ending, advised):
    assert bool(summary_of(lambda _, rank: Step(0.1 if rank else 0.04), ending=ending).advice) == advised


def by_rank(*ranks):
    """Each rank's stacks, as a share, an activity, and its functions from the innermost to its own."""
    times = FunctionTimes()
    for rank, rows in enumerate(ranks):
        for share, activity, *names in rows:
            frames = tuple(range(len(names)))
            stacks = [Stack(100 + rank, 1, activity, 0.1, frames, frames, frames[-1])] * round(100 * share)
            functions = [Function(name, "/none/solver") for name in names]
            times.add(StackSamples(0, functions=functions, stacks=stacks), {100 + rank: rank})
    return times.profile()


@pytest.mark.parametrize(
    ("work", "remeshing", "rule"), [(0.4, 0, "serial_section"), (0.4, 0.05, "imbalance"), (0.05, 0, "imbalance")]
)
def test_a_serial_section_is_code_that_only_one_rank_runs_besides_the_shared_work(work, remeshing, rule):
    own, waiting = Activity.COMPUTING, (1 - work, Activity.MPI, "poll")
    functions = by_rank(
        [(0.6, own, "remesh"), (0.4, own, "solve")],
        [(remeshing, own, "remesh"), (work - remeshing, own, "solve"), waiting],
    )
    (advice,) = summary_of(lambda _, rank: Step(0.1 * work if rank else 0.1), functions=functions).advice
    assert (advice.rule, advice.at_most) == (rule, rule == "serial_section")
    assert advice.gain == pytest.approx((1 - work) / 2, abs=0.01)


def test_uneven_work_is_placed_in_the_computing_and_not_in_the_late_ranks_output():
    late = [(0.6, Activity.FILE, "sprintf", "dump"), (0.4, Activity.COMPUTING, "forces")]
    functions = by_rank(late, [(1.0, Activity.MPI, "poll")])
    (advice,) = summary_of(lambda _, rank: Step(0.001 if rank else 0.1), functions=functions).advice
    assert advice.evidence.endswith("the difference in computing is greatest in forces.")


def test_two_pieces_of_advice_do_not_cite_one_function():
    functions = by_rank(
        [(0.6, Activity.ALLOCATOR, "malloc", "remesh"), (0.4, Activity.COMPUTING, "solve")],
        [(0.4, Activity.COMPUTING, "solve"), (0.6, Activity.MPI, "poll")],
    )
    assert list(gains(summary_of(lambda _, rank: Step(0.04 if rank else 0.1), functions=functions))) == ["allocator"]


@pytest.mark.parametrize(("activity", "rule"), [(Activity.OPENING, "many_files"), (Activity.FILE, "small_writes")])
def test_a_file_that_is_opened_for_each_tiny_write(activity, rule):
    work = {"written_bytes": 1e7, "call_bytes": 1e7, "calls": 1e6}
    functions = sampled((0.2, activity, "fopen", "libc.so.6"), (0.1, Activity.FILE_CALL, "write", "libc.so.6"))
    assert list(gains(in_files({"file_kernel": 8, "formatting": 2}, work, functions=functions))) == [rule]


def test_a_few_large_collectives_do_not_hide_many_tiny_ones():
    calls = {"Allreduce": (2_000_000, 11.0, 16_000_000), "Bcast": (100, 1.0, 10**10)}
    assert gains(communicating(calls)) == {"tiny_collectives": pytest.approx(0.55, abs=0.02)}


@pytest.mark.parametrize(("line", "rule"), [("a = comm.bcast(a)", "pickling"), ("a = a + 1  # .bcast(", "page_faults")])
def test_the_page_faults_of_a_pickled_broadcast_are_laid_to_pickling(line, rule, tmp_path):
    (script := tmp_path / "a.py").write_text(line)
    os.utime(script, (0, 0))
    names, times = [Function("memcpy", "/none/libc.so.6"), Function("step", str(script))], FunctionTimes()
    native, python = ([Stack(100, 1, Activity.COMPUTING, 0.1, (at,), (1,), at - 1)] * 100 for at in (0, 1))
    times.add(StackSamples(0, [], None, names, native, python), {100: 0})
    end = Launch().run(10, lambda *_: Step(0.1)).end()
    account = replace(end.accounts[0], functions=times.profile(), work=Work(20, system_seconds=8, page_faults=8e6))
    profile = replace(end.profile, calls={"MPI_Bcast": CallTotal(1000, 0.1, 10**10)})
    assert list(gains(summarise([replace(end, uid=os.getuid(), profile=profile, accounts=[account])], []))) == [rule]


def test_a_rank_that_syncs_or_sleeps_is_not_told_to_share_its_work():
    syncing = summary_of(lambda _, rank: Step(0.04, fsync=0 if rank else 0.06))
    sleeping = summary_of(lambda _, rank: Step(0.04, sleep=0 if rank else 0.06))
    assert gains(syncing) == {"syncs": pytest.approx(0.6, abs=0.02)}
    assert gains(sleeping) == {"sleeping": pytest.approx(0.6, abs=0.02)}


@pytest.mark.parametrize(
    ("rule", "calls", "words"),
    [
        ("tiny_messages", {"Sendrecv": (2_000_000, 12.0, 32_000_000)}, "100,000 a second, of 16 bytes"),
        ("tiny_collectives", {"Allreduce": (2_000_000, 12.0, 16_000_000)}, "of 8 bytes"),
    ],
)
def test_tiny_messages_are_told_with_their_size(rule, calls, words):
    (advice,) = communicating(calls).advice
    assert (advice.rule, advice.gain, words in advice.evidence) == (rule, pytest.approx(0.6, abs=0.02), True)


@pytest.mark.parametrize(
    ("variable", "value", "paste"),
    [
        ("OMPI_MCA_btl", "self,tcp", "mpirun --mca btl self,tcp,vader ..."),
        ("OMPI_MCA_btl", "^vader,openib", "mpirun --mca btl ^openib ..."),
        ("OMPI_MCA_btl", "^sm", "unset OMPI_MCA_btl"),
        ("UCX_TLS", "tcp", "mpirun -x UCX_TLS=tcp,sm ..."),
        ("I_MPI_FABRICS", "ofi", "export I_MPI_FABRICS=shm:ofi"),
        ("MPIR_CVAR_NOLOCAL", "1", "unset MPIR_CVAR_NOLOCAL"),
        ("OMPI_MCA_btl", "^openib", None),
        ("OMPI_MCA_btl", "self,vader", None),
        ("OMPI_MCA_btl", "tcp; rm x", None),
        ("UCX_TLS", "rc,sm", None),
    ],
)
def test_a_setting_that_bypasses_shared_memory_comes_before_the_size_of_messages(variable, value, paste):
    (advice,) = communicating(
        {"Sendrecv": (1_000_000, 12.0, 16_000_000)},
        setting=LaunchSetting("open_mpi", None, {variable: value}),
        work=Work(cpu_seconds=20, system_seconds=9),
    ).advice
    assert (advice.rule, advice.paste) == ("shared_memory" if paste else "tiny_messages", paste)


@pytest.mark.parametrize(
    ("launcher", "paste"),
    [
        ("open_mpi", "mpirun --map-by slot:PE=4 --bind-to core ..."),
        ("hydra", "mpiexec -bind-to core:4 ..."),
        ("srun", "srun --cpus-per-task=4 --cpu-bind=cores ..."),
        (None, None),
    ],
)
def test_threads_on_one_core_get_their_launchers_flag(launcher, paste):
    crowded = {"threads": 8, "threads_a_rank": 4, "spent": Spent(computing=20, queued=60)}
    (advice,) = summary_of(setting=LaunchSetting(launcher), **crowded).advice
    assert (advice.rule, advice.gain, advice.paste) == ("binding", 0.75, paste)


def test_threads_or_ranks_that_outnumber_the_nodes_cores_are_not_told_to_spread():
    spent = Spent(computing=10, spinning=6, mpi=4, queued=60)
    (threads,) = summary_of(threads=8, threads_a_rank=4, node_cores=2, spent=spent, setting=SLURM).advice
    assert (threads.rule, threads.gain, threads.paste) == ("too_many_threads", 0.5, "export OMP_NUM_THREADS=1")
    (ranks,) = summary_of(node_cores=1, bound_cpus=1, spent=spent, setting=SLURM).advice
    assert (ranks.rule, ranks.paste) == ("too_many_ranks", "srun -n 1 ...")


def test_threads_that_a_program_starts_itself_are_not_given_openmps_variable():
    functions = sampled((1.0, Activity.COMPUTING, "likelihood", "solver"))
    (advice,) = summary_of(threads=8, node_cores=2, spent=Spent(computing=20, queued=60), functions=functions).advice
    assert (advice.remedy, advice.paste) == ("Run 1 thread a rank, by the program's own setting.", None)
    assert "0%" not in advice.evidence


def test_threads_that_wait_for_another_process_are_not_badly_bound():
    assert summary_of(spent=Spent(computing=10, queued=10)).advice == []


@pytest.mark.parametrize(
    ("scheduler", "cores", "memory"),
    [
        ("slurm", "#SBATCH --ntasks=2 --cpus-per-task=1", "#SBATCH --mem=512M"),
        ("pbs", "#PBS -l select=1:ncpus=2:mpiprocs=2", "#PBS -l select=1:ncpus=8:mem=512mb"),
        ("lsf", "#BSUB -n 2", '#BSUB -R "rusage[mem=512MB/host]"'),
    ],
)
def test_what_was_asked_for_and_not_used_gets_the_schedulers_line(scheduler, cores, memory):
    given = Allocation(tuple(range(8)), 0, 64 * GIB, True)
    advice = summary_of(launch={"allocation": given}, setting=LaunchSetting(None, scheduler)).advice
    assert [(one.saves, one.gain, one.paste) for one in advice] == [("cores", 0.75, cores), ("memory", 0.99, memory)]


def test_a_job_whose_memory_grows_is_not_told_to_ask_for_less():
    launch = {"allocation": Allocation((0, 1), 0, 64 * GIB, True), "bytes_a_second": 50 << 20}
    assert gains(summary_of(launch=launch, setting=SLURM)) == {"memory_growth": None}


def test_threads_that_spin_are_idle():
    launch = {"cores_a_rank": 2, "workers": 1}
    (advice,) = summary_of(launch=launch, spent=Spent(computing=24, spinning=16), setting=SLURM).advice
    assert (advice.rule, advice.gain, advice.paste) == ("idle_threads", 0.4, "export OMP_NUM_THREADS=1")


@pytest.mark.parametrize(
    ("rule", "gain", "spent", "work"),
    [
        ("small_writes", 0.5, {"file_kernel": 10}, {"written_bytes": 1e8, "call_bytes": 1e8, "calls": 1e7}),
        ("small_reads", 0.5, {"file_kernel": 10}, {"read_bytes": 1e8, "call_bytes": 1e8, "calls": 1e7}),
        ("text_files", 0.45, {"formatting": 10}, {"written_bytes": 1e8, "call_bytes": 1e8, "calls": 1e4}),
        ("many_files", 0.5, {"file_kernel": 10}, {}),
        (None, None, {"file_kernel": 10}, {"written_bytes": 1e10, "call_bytes": 1e10, "calls": 1e4}),
    ],
)
def test_each_pattern_of_io_has_its_own_remedy(rule, gain, spent, work):
    assert gains(in_files(spent, work)) == ({rule: pytest.approx(gain, abs=0.01)} if rule else {})


@pytest.mark.parametrize(
    ("call", "library", "rules"),
    [("fprintf", "libc.so.6", ["text_files"]), ("fwrite", "libc.so.6", []), ("H5Dwrite", "libhdf5.so", [])],
)
def test_binary_output_is_not_called_text(call, library, rules):
    times, functions = FunctionTimes(), [Function(call, f"/none/{library}"), Function("dump", "/none/solver")]
    stacks = [Stack(100, 1, Activity.FILE, 0.1, (0, 1), (0, 0), own=1)] * 100
    times.add(StackSamples(0, functions=functions, stacks=stacks), {100: 0})
    work = {"written_bytes": 1e8, "call_bytes": 1e8, "calls": 1e4}
    assert list(gains(in_files({"formatting": 10}, work, functions=times.profile()))) == rules


@pytest.mark.parametrize(("readers", "rule"), [(2, "same_input"), (1, "text_files")])
def test_a_file_that_every_rank_parses(readers, rule):
    files = [FileUse("/in/mesh.txt", 10**8, 0, 10, readers)]
    (advice,) = in_files({"formatting": 10}, {"read_bytes": 1e8, "call_bytes": 1e8, "calls": 1e4}, files=files).advice
    assert (advice.rule, "mesh.txt" in advice.evidence) == (rule, True)


@pytest.mark.parametrize(("writes", "rule"), [(10**6, "small_mpi_io"), (100, "one_writer")])
def test_one_rank_that_writes_through_mpi_io(writes, rule):
    summary = summary_of(
        lambda _, rank: Step(0.04, mpi_io=0 if rank else 0.06),
        calls={"File_write_at": (writes, 6.0, 10**9), "Allreduce": (200, 6.0, 0)},
        work=Work(cpu_seconds=20, written_bytes=1e9),
    )
    assert gains(summary) == {rule: pytest.approx(0.54 if writes > 100 else 0.3, abs=0.02)}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ((Activity.ALLOCATOR, "malloc", "libc.so.6"), {"allocator": 0.4}),
        ((Activity.GARBAGE_COLLECTION, "gc_collect_main", "python3"), {"garbage_collection": 0.4}),
        ((Activity.COMPUTING, "dgemm_", "libblas.so.3"), {"reference_blas": 0.34}),
        ((Activity.COMPUTING, "dgemm_kernel_ZEN", "libblas.so.3"), {}),
    ],
)
def test_time_in_a_runtime_or_a_slow_library(row, expected):
    functions = sampled((0.4, *row), (0.6, Activity.COMPUTING, "solve", "solver"))
    assert gains(summary_of(functions=functions)) == pytest.approx(expected, abs=0.01)


def test_the_waiting_for_another_ranks_collector_is_part_of_the_gain():
    functions = sampled((0.25, Activity.GARBAGE_COLLECTION, "gc", "python3"), (0.75, Activity.MPI, "poll", "libmpi.so"))
    turns = summary_of(lambda number, rank: Step(0.1 if number % 2 == rank else 0.05), functions=functions)
    assert gains(turns) == {"garbage_collection": pytest.approx(0.5, abs=0.03)}
    assert turns.advice[0].cause == "Ranks wait for each other's garbage collection."


@pytest.mark.parametrize(("share", "rules"), [(0.08, {"imbalance"}), (0.3, set())])
def test_the_collector_explains_a_late_rank_only_if_it_takes_most_of_the_difference(share, rules):
    functions = sampled((share, Activity.GARBAGE_COLLECTION, "gc", "python3"), (1 - share, Activity.MPI, "a", "mpi"))
    summary = summary_of(lambda _, rank: Step(0.04 if rank else 0.1), functions=functions)
    assert set(gains(summary)) == {"garbage_collection", *rules}


@pytest.mark.parametrize(("faults", "expected"), [(8e6, {"page_faults": 0.4}), (6e4, {})])
def test_memory_that_is_faulted_in_again_and_again(faults, expected):
    work = Work(cpu_seconds=20, system_seconds=8, page_faults=faults)
    assert gains(summary_of(work=work)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("size", "expected"), [(1 << 20, {"pickling": 0.4}), (100, {})])
def test_large_objects_that_mpi4py_pickles(size, expected):
    functions = sampled((0.4, Activity.COMPUTING, "memcpy", "libc.so.6"), (0.6, Activity.COMPUTING, "add", "python3"))
    summary = summary_of(calls={"Mrecv": (1000, 0.1, 1000 * size)}, functions=functions)
    assert gains(summary) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("frames", "expected"), [((1,), {"python_loops": 0.99}), ((2, 1), {})], ids=["own", "package"])
def test_the_interpreter_is_blamed_only_for_the_users_own_lines(frames, expected):
    names = [("_PyEval_EvalFrameDefault", "/none/python3.11"), ("step", "/none/a.py"), ("fit", "/site-packages/b.py")]
    line = Stack(100, 1, Activity.COMPUTING, 0.1, frames, (7,) * len(frames), own=len(frames) - 1)
    stacks, times = [Stack(100, 1, Activity.COMPUTING, 0.1, (0,), (0,))] * 100, FunctionTimes()
    times.add(StackSamples(0, [], None, [Function(*one) for one in names], stacks, [line] * 100), {100: 0})
    assert gains(summary_of(functions=times.profile())) == expected


def test_many_launches_that_mostly_start_up():
    end = Launch(startup=0.8).run(0.2, lambda *_: Step(0.1)).end()
    ends = [replace(end, accounts=[replace(end.accounts[0], start=end.start + at)]) for at in range(5)]
    assert gains(summarise(ends, [])) == {"short_launches": pytest.approx(0.64, abs=0.02)}


def many_faults():
    functions = sampled(
        (0.3, Activity.ALLOCATOR, "free", "libc.so.6"), (0.7, Activity.COMPUTING, "dgemm_", "libblas.so")
    )
    launch = {"allocation": Allocation(tuple(range(8)), 0, 64 * GIB, True)}
    return summary_of(launch=launch, setting=SLURM, functions=functions)


def test_a_summary_leads_with_three_things_and_the_largest_gain_first():
    summary = many_faults()
    assert list(gains(summary)) == ["idle_cores", "reference_blas", "allocator"]
    lines = list(closing_lines(summary, []))
    assert lines[1:3] == [
        "What to change, the largest gain first:",
        "  1. It asks for more cores than it uses. It was given 8 cores, and ran 2 busy threads.",
    ]
    assert "That should save about 75% of the core time, or 60.0 core-seconds." in lines[3]
    assert lines[4].strip() == "#SBATCH --ntasks=2 --cpus-per-task=1"


def test_a_site_can_turn_a_rule_off_and_link_another(tmp_path, monkeypatch):
    (path := tmp_path / "a.toml").write_text('off = ["idle_cores"]\n[links]\nallocator = "https://example.org/a?b&c"\n')
    monkeypatch.setenv("RANKWATCH_ADVICE", str(path))
    summary = many_faults()
    assert list(gains(summary)) == ["reference_blas", "allocator", "memory_request"]
    assert "     More help: https://example.org/a?b&c" in closing_lines(summary, [])
    assert b'<a href="https://example.org/a?b&amp;c">' in render(summary, Path("page.html"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('off = ["idle"]', "no rule of advice named 'idle'"),
        ("of = []", "unknown field `of`"),
        ('links = {syncs = "javascript:x"}', "must begin with https://"),
        ("version = 2", "this release reads 1"),
        ("off = [", "a.toml: "),
    ],
)
def test_a_bad_file_of_the_sites_is_named_and_costs_no_advice(text, cause, tmp_path, monkeypatch):
    (path := tmp_path / "a.toml").write_text(text)
    monkeypatch.setenv("RANKWATCH_ADVICE", str(path))
    summary = summary_of(lambda _, rank: Step(0.1 if rank else 0.04))
    assert (list(gains(summary)), cause in summary.advice_problem) == (["imbalance"], True)


def test_mpirun_inside_a_slurm_job_is_the_launcher_and_no_other_variable_is_kept():
    entries = (
        "SLURM_JOB_ID=7 PBS_JOBID=7 SLURM_STEP_NUM_TASKS=1 OMPI_COMM_WORLD_RANK=0 TOKEN=x OMP_NUM_THREADS=2 UCX_TLS=sm"
    )
    setting = setting_of(f" {entries} MY_OMP_PLACES=x ".replace(" ", "\0").encode())
    assert setting == LaunchSetting("open_mpi", "slurm", {"OMP_NUM_THREADS": "2", "UCX_TLS": "sm"})
