"""The whole path on one machine: a real solver, a real fault, and a verdict from the injector's own record."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from rankwatch.lab.campaign.faults import type_of_fault
from rankwatch.lab.campaign.injection import Fault
from rankwatch.lab.campaign.priority import at_our_priority
from rankwatch.lab.campaign.trial import Plan, Trial, run_trial
from rankwatch.lab.training.matching import Outcome, match, reports_of
from rankwatch.launch.keeper import say
from rankwatch.launch.private import private_daemon
from rankwatch.launch.toolchain import OPEN_MPI_SETTINGS, build_solver, find_mpirun
from rankwatch.policy.privacy import ADMINISTRATOR
from rankwatch.records.alert import Alert
from rankwatch.records.errors import RankwatchError
from rankwatch.records.job_list import JobFilter
from rankwatch.sources.users import user_name
from rankwatch.store.history import History
from rankwatch.store.models import load_model
from rankwatch.wording.text import describe, printable

_SOLVER_SECONDS = 7


def run_demo(mpirun_name: str, fault_name: str, environment: Mapping[str, str]) -> bool:
    """Prints the alert beside the truth, and returns whether they agree."""
    plan = Plan([Fault(fault_name, type_of_fault(fault_name))], seed=secrets.randbits(32))
    with _solver(mpirun_name) as (mpirun, solver):
        say(f"solving heat flow on 2 ranks for {_SOLVER_SECONDS} s; {fault_name} will hit one of them for 1 s")
        rank = at_our_priority([solver, str(_SOLVER_SECONDS)])
        trial, said = _run_two_ranks(mpirun, rank, environment, plan, lambda alert: say(describe(alert)))
    if trial.exit_code:
        raise RankwatchError(f"{mpirun} exited with code {trial.exit_code}: {printable(' '.join(said)[:300])}")
    if not trial.injections:
        raise RankwatchError("the shim did not report; unset RANKWATCH_DISABLE, or set RANKWATCH_DEBUG=1 to see why")
    say(f"the solver says: {said[-1]}")
    reports = reports_of(trial.messages)
    (outcome,) = match(trial.injections, reports)
    passed = _print_verdict(outcome)
    culprits = (report.alert.culprit for report in reports)
    if not passed and (others := {one.comm for one in culprits if one and one.pid != outcome.fault.pid}):
        say(f"{printable(', '.join(sorted(others)))} took the cores too; try again when the machine is idle")
    return passed


def _print_verdict(outcome: Outcome) -> bool:
    fault, report = outcome.fault, outcome.report
    if not report:
        print(f"FAIL: rank {fault.rank} was hit, and {len(outcome.reports)} alerts overlap the fault")
        return False
    alert = report.alert
    culprit = f"pid {alert.culprit.pid}" if alert.culprit else "none"
    interval = f"{alert.start - fault.start:+.2f} s to {(alert.end or 0) - fault.start:+.2f} s"
    rows = [
        ("alerts", 1, len(outcome.reports), len(outcome.reports) == 1),
        ("rank", fault.rank, alert.rank, alert.rank == fault.rank),
        ("type", fault.type, alert.type, outcome.right_type),
        ("culprit", f"pid {fault.pid}", culprit, outcome.right_culprit),
        ("interval", f"+0.00 s to {fault.end - fault.start:+.2f} s", interval, outcome.right_rank),
    ]
    print(f"\n{'':9}{'injected':21}alert")
    for name, truth, reported, agrees in rows:
        print(f"{name:9}{truth!s:21}{reported!s:21}{'ok' if agrees else 'WRONG'}")
    passed = all(agrees for *_, agrees in rows)
    delay = f"the alert opened {outcome.delay_seconds:.2f} s after the fault began"
    print(f"\nPASS: {delay}" if passed else "\nFAIL: the alert disagrees with the injector's record")
    return passed


def fill_history(state: Path, mpirun_name: str, fault_name: str, environment: Mapping[str, str]) -> None:
    """Runs the few jobs that `demo --web` shows."""
    history, user = History(state), user_name(os.getuid())
    jobs = {
        "a healthy job": (["4"], []),
        f"a job that {fault_name} hits": (["7"], [Fault(fault_name, type_of_fault(fault_name))]),
        "a job too small for its two ranks": (["3", "3"], []),
        "a job that aborts": (["1", "1"], []),
    }
    with _solver(mpirun_name) as (mpirun, solver):
        for what, (arguments, faults) in jobs.items():
            say(f"running {what}")
            trial, _ = _run_two_ranks(mpirun, [solver, *arguments], environment, Plan(faults))
            alerts = [replace(alert, user=user) for _, alert in trial.messages]
            history.add([*alerts, *(replace(end, user=user) for end in trial.ends)], days=1, max_bytes=1e9)
    if not history.jobs(JobFilter(), ADMINISTRATOR):
        raise RankwatchError(f"no job reported; run `rankwatch demo --mpirun {mpirun_name}` to see why")


@contextmanager
def _solver(mpirun_name: str) -> Iterator[tuple[Path, str]]:
    mpirun = find_mpirun(mpirun_name)
    if len(os.sched_getaffinity(0)) < 2:
        raise RankwatchError("the demo pins two ranks, and only one core is available; run it where there are two")
    with tempfile.TemporaryDirectory(prefix="rankwatch-") as folder:
        yield mpirun, str(build_solver(mpirun, Path(folder)))


def _run_two_ranks(
    mpirun: Path,
    rank: list[str],
    environment: Mapping[str, str],
    plan: Plan,
    on_alert: Callable[[Alert], None] = lambda _: None,
) -> tuple[Trial, list[str]]:
    """Also returns the lines that the job printed."""
    with private_daemon(load_model()) as daemon, tempfile.TemporaryFile("w+", errors="replace") as output:
        os.sync()  # or the kernel would write a fresh installation to the disk on the ranks' cores
        command = [str(mpirun), "-np", "2", "--bind-to", "hwthread", *rank]
        trial = run_trial(daemon, command, {**environment, **OPEN_MPI_SETTINGS}, plan, output, on_alert)
        output.seek(0)
        return trial, [line.strip() for line in output if line.strip("-\n ")] or ["it printed nothing"]
