import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from rigs.collector import SHIM, Collector
from rigs.mpi import MPICH, OPEN_MPI, Mpi, job_environment

PROGRAMS = Path(__file__).parent / "programs"
PRELOAD = os.environ.get("PRELOAD_UNDER_TEST", SHIM)  # test_sanitizers.py sets it
FAMILY, _, FOLDER = os.environ.get("MPI_UNDER_TEST", "").partition(":")  # test_other_mpis.py sets it
MPIS = [Mpi(FAMILY, Path(FOLDER))] if FAMILY else [OPEN_MPI, MPICH]


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    batches: list


class DrivenJob:
    """programs/steps.c on one rank, taking its steps as the test gives them."""

    def __init__(self, process):
        self.process = process
        self.sends = 0

    def take(self, step):
        """Returns the rank's resident memory in KiB."""
        print(step, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def send(self, calls):
        self.sends += calls
        return self.take(f"send={calls}")

    def finish(self):
        output = self.process.communicate(timeout=60)
        assert (self.process.returncode, *output) == (0, "", "")


def pytest_collection_modifyitems(items):
    if FAMILY:
        items[:] = [item for item in items if {"mpi", "mpi_4"} & set(item.fixturenames)]
    if PRELOAD != SHIM:  # only this fixture passes it on
        items[:] = [item for item in items if "environment" in item.fixturenames]


@pytest.fixture(scope="session", params=MPIS, ids=lambda mpi: mpi.name)
def mpi(request):
    return request.param


@pytest.fixture(scope="session")
def mpi_4():
    """Debian's Open MPI has neither sessions nor large counts."""
    return MPIS[-1]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a file of programs/ once: with an MPI, or with the plain compiler if that is None."""

    @cache
    def build(mpi, source, *flags, name=None):
        output = tmp_path_factory.mktemp("build") / (name or Path(source).stem)
        if mpi:
            return mpi.build(PROGRAMS / source, output, *flags)
        subprocess.run(["cc", "-Wall", "-Werror", PROGRAMS / source, "-o", output, *flags], check=True)
        return output

    return build


@pytest.fixture(scope="session")
def steps(mpi, build):
    return build(mpi, "steps.c", "-rdynamic", "-pthread")


@pytest.fixture
def environment(socket_path):
    def environment(**settings):
        """A setting of None unsets its variable."""
        defaults = {"LD_PRELOAD": PRELOAD, "RANKWATCH_SOCKET": socket_path, "RANKWATCH_COUNTERS": "none"}
        # Open MPI otherwise starts a daemon for a singleton, and waits for seconds after a rank has failed.
        settings = defaults | {"OMPI_MCA_ess_singleton_isolated": 1, "OMPI_MCA_odls_base_sigkill_timeout": 0} | settings
        return {name: value for name, value in job_environment(**settings).items() if settings.get(name, 1) is not None}

    return environment


@pytest.fixture
def run(environment, tmp_path):
    def run(*command, **settings):
        """With the shim preloaded, and whatever listens at `socket_path`."""
        options = {"env": environment(**settings), "cwd": tmp_path, "stdin": subprocess.DEVNULL, "timeout": 60}
        result = subprocess.run(command, capture_output=True, text=True, **options)
        return Outcome(result.returncode, result.stdout, result.stderr, [])

    return run


@pytest.fixture
def watch(run, socket_path):
    def watch(*command, code=0, **settings):
        """As `run`, with a collector listening."""
        with Collector(socket_path) as collector:
            outcome = run(*command, **settings)
        assert outcome.code == code, outcome.stderr
        outcome.batches = collector.batches()
        return outcome

    return watch


@pytest.fixture
def start():
    """Popen, for a process that ends with the test."""
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, text=True, **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def drive(steps, start, environment):
    def drive(**settings):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        job = DrivenJob(start(steps, env=environment(**settings), **pipes))
        job.take("sleep=0")
        return job

    return drive
