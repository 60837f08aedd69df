import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rigs.mpi import MPICH, OPEN_MPI

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=[OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)
def mpi(request):
    return request.param


@pytest.fixture
def socket_path():
    """Outside tmp_path, whose names can pass the length limit of a Unix socket."""
    with tempfile.TemporaryDirectory(prefix="rw") as folder:
        yield Path(folder) / "events.sock"


def pytest_sessionfinish(session):
    if session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        print("\nA skipped test is a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
