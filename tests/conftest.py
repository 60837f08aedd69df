import ctypes
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rankwatch.boundary import STRICT
from rigs.any_cpu import build_libpfm
from rigs.mpi import MPICH, OPEN_MPI

os.environ[STRICT] = "1"
# Looking for GPUs, each MPI_Init would load any OpenCL driver. Mesa's is slow to start, and throws a C++ exception,
# which AddressSanitizer cannot pass on in a C program.
os.environ["HWLOC_COMPONENTS"] = "-opencl,-gl"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile its imports again
for name in ("COLUMNS", "LINES"):  # pytest's workers inherit them from readline, and they override a terminal's size
    os.environ.pop(name, None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job, children would inherit it as ignored

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_open_mpi_folder():
    """Open MPIs that start together race for one session folder, and other test processes are running."""
    with tempfile.TemporaryDirectory(prefix="rw") as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o1777)
        patch.setenv("OMPI_MCA_orte_tmpdir_base", folder)
        yield


@pytest.fixture(scope="session", params=[OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)
def mpi(request):
    return request.param


@pytest.fixture
def socket_path():
    """Outside tmp_path, whose names can pass the length limit of a Unix socket."""
    with tempfile.TemporaryDirectory(prefix="rw") as folder:
        yield Path(folder) / "events.sock"


@pytest.fixture(scope="session")
def libpfm(tmp_path_factory):
    return build_libpfm(tmp_path_factory.mktemp("libpfm"))


@pytest.fixture
def papi_on_any_cpu(libpfm, monkeypatch):
    """In this process and its children."""
    ctypes.CDLL(libpfm)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libpfm.parent), prepend=":")


def pytest_configure(config):
    """Linux shares a core among sessions first. Idle-priority workers must also yield to ranks in other sessions."""
    if hasattr(config, "workerinput") and os.sched_getscheduler(0) == os.SCHED_IDLE:
        os.setsid()
        with suppress(OSError):  # a kernel without autogroups needs only the policy
            Path("/proc/self/autogroup").write_text("19")


class _FailuresAtOnce:
    def __init__(self, terminal):
        self._terminal = terminal

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self._terminal.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n{report.capstdout}", flush=True)


def pytest_addoption(parser):
    parser.addoption("--failures-at-once", action="store_true", help="print each failure when it happens, too")


def pytest_sessionstart(session):
    plugins = session.config.pluginmanager
    if session.config.getoption("failures_at_once") and not hasattr(session.config, "workerinput"):
        plugins.register(_FailuresAtOnce(plugins.get_plugin("terminalreporter")))


def pytest_sessionfinish(session):
    is_worker = hasattr(session.config, "workerinput")
    if not is_worker and session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        print("\nA skipped test is a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
