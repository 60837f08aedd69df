"""On the instruction set of AMD's family 10h, which has no SSSE3, SSE4.1 or AVX."""

import os
import signal
import subprocess

import pytest

from rigs.mpi import job_environment
from rigs.opteron import OPTERON, require_numpy_on_opteron
from rigs.service import FIXTURES, RANKWATCH, Daemon, json_lines, preloading, rankwatch, wait_until

PATIENCE_SECONDS = 3000

pytestmark = [pytest.mark.long, pytest.mark.timeout(2 * PATIENCE_SECONDS), pytest.mark.xdist_group("opteron")]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """With a cache of its own, so that the kernels are compiled on the Opteron."""
    require_numpy_on_opteron()
    # No child may do the compiling, since it would leave the emulator.
    return job_environment(NUMBA_CACHE_DIR=tmp_path_factory.mktemp("kernels"), RANKWATCH_COMPILED="..")


def test_the_emulator_refuses_an_instruction_that_the_opteron_lacks(tmp_path):
    source = 'int main(void) { __asm__("ptest %xmm0, %xmm0"); return 0; }'
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "sse41"], input=source, text=True, check=True)
    assert subprocess.run([*OPTERON, tmp_path / "sse41"], cwd=tmp_path).returncode == -signal.SIGILL


def test_replay_gives_the_same_alerts(environment):
    def findings(output):
        return [[alert[key] for key in ("state", "type", "rank", "start", "culprit")] for alert in json_lines(output)]

    arguments = ["replay", "--json", FIXTURES / "run-1"]
    emulated = subprocess.check_output([*OPTERON, *RANKWATCH, *arguments], env=environment, text=True)
    assert findings(emulated) == findings(rankwatch(*arguments).stdout) != []


def test_the_daemon_follows_a_job_and_its_shim_to_the_end(environment, habits, socket_path):
    log = socket_path.with_name("log")
    # The emulator cannot ask who owns a TCP connection, and a stranger is not told of a job's end.
    flags = [
        "--socket",
        socket_path,
        "--publish",
        f"ipc://{socket_path.with_name('alerts')}",
        "--metrics",
        "127.0.0.1:0",
    ]
    with log.open("w") as stderr:
        process = subprocess.Popen([*OPTERON, *RANKWATCH, "daemon", *flags], env=environment, stderr=stderr)
    try:
        wait_until(lambda: '"ready"' in log.read_text() or process.poll() is not None, PATIENCE_SECONDS)
        assert process.poll() is None, log.read_text()
        daemon = Daemon(process, socket_path, log)
        with daemon.subscribe() as next_message:
            job = preloading(socket_path) | {"OMPI_MCA_ess_singleton_isolated": "1"}
            subprocess.run([*OPTERON, habits, "none", "5"], env=job, check=True)
            _, end = next_message("job.end")
        assert (end["uid"], end["finalized"]) == (os.getuid(), True)
        assert end["profile"]["calls"]["MPI_Barrier"]["count"] > 0
        assert daemon.metric("rankwatch_events_total") > 0
        process.terminate()
        assert process.wait() == 0
    finally:
        process.kill()
        process.wait()
