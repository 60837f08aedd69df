"""Records clean and faulty runs of one job, each with its truth."""

import random
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from rankwatch.lab.campaign.injection import Fault
from rankwatch.lab.campaign.trial import Plan, run_trial
from rankwatch.launch.keeper import JobStartError
from rankwatch.launch.private import job_files, private_daemon
from rankwatch.observe.constants import WARM_UP_SECONDS
from rankwatch.records.errors import RankwatchError, UsageError
from rankwatch.records.model import Model
from rankwatch.records.truth import Truth
from rankwatch.store.trace import check_trace
from rankwatch.store.truth import TRUTH_NAME, write_truth

_SECONDS_AFTER_LAST_FAULT = 1.0


@dataclass(frozen=True, slots=True)
class Campaign:
    application: str
    command: Sequence[str]
    faults: Sequence[Fault]
    faulty_runs: int
    faults_a_run: int
    clean_runs: int
    clean_seconds: float
    fault_seconds: float
    gap_seconds: float
    seed: int
    share: slice = field(default_factory=lambda: slice(None))  # of the runs, for this task of an array

    def plans(self) -> dict[str, Plan]:
        """By the name of each run's folder. Every fault comes up equally often, in a seeded order."""
        chance, queue = random.Random(self.seed), list[Fault]()
        while self.faults and len(queue) < self.faulty_runs * self.faults_a_run:
            queue += chance.sample(self.faults, len(self.faults))
        plans = {
            f"{self.application}-faulty-{run:03}": Plan(
                queue[run * self.faults_a_run : (run + 1) * self.faults_a_run],
                self.fault_seconds,
                self.gap_seconds,
                stop_after_seconds=_SECONDS_AFTER_LAST_FAULT,
                seed=chance.getrandbits(32),
            )
            for run in range(self.faulty_runs)
        }
        clean = Plan([], stop_after_seconds=self.clean_seconds)
        return plans | {f"{self.application}-clean-{run:03}": clean for run in range(self.clean_runs)}


def record_campaign(campaign: Campaign, folder: Path, environment: Mapping[str, str], model: Model) -> list[Path]:
    """A run counts once its truth is written, so the same command resumes after an interrupt."""
    runs = {folder / name: plan for name, plan in list(campaign.plans().items())[campaign.share]}
    to_do = [run for run in runs if not (run / TRUTH_NAME).exists()]
    if to_do:
        _check_inputs(campaign, to_do)
    for run in tqdm(to_do, campaign.application, len(runs), initial=len(runs) - len(to_do), unit="run", disable=None):
        with _in_place_of(run), private_daemon(model, run) as daemon, (log := run / "job.log").open("wb") as output:
            trial = run_trial(daemon, campaign.command, environment, runs[run], output)
        if trial.exit_code:
            raise RankwatchError(f"the job exited with code {trial.exit_code}; its output is in {log}")
        if not trial.watched:
            raise RankwatchError(f"the job spent under {WARM_UP_SECONDS:g} s in MPI; give it a longer input")
        check_trace(run)  # a full disk stops the recording, and not the job
        write_truth(run, Truth(application=campaign.application, faults=trial.injections))
    return list(runs)


def _check_inputs(campaign: Campaign, runs: list[Path]) -> None:
    inputs = job_files(campaign.command)
    for fault in campaign.faults:
        if fault.command:
            if not shutil.which(fault.command[0]):
                raise RankwatchError(f"cannot find a program named {fault.command[0]}; give its path in --program")
            inputs += job_files(fault.command)
    for run in runs:
        if run.is_symlink() or run.is_file():
            raise RankwatchError(f"{run} is in the way of a run's folder; move it, or choose another --name")
        for path in inputs:
            if path.resolve().is_relative_to(run.resolve()):
                raise UsageError(f"recording {run} would destroy the input {path}; choose another output")


@contextmanager
def _in_place_of(run: Path) -> Iterator[None]:
    """What an interrupted run left is set aside, and comes back if the job cannot start."""
    old = run.with_name(f".{run.name}.old")
    shutil.rmtree(old, ignore_errors=True)
    if run.exists():
        run.rename(old)
    try:
        yield
    except JobStartError:
        shutil.rmtree(run)
        if old.exists():
            old.rename(run)
        raise
    finally:
        shutil.rmtree(old, ignore_errors=True)
