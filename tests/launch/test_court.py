import subprocess
import sys

from rigs.mpi import job_environment

WITH_NO_FREE_PORT = """
import errno, sys, zmq
from rankwatch.cli.main import main

def bind(socket, endpoint, really_bind=zmq.Socket.bind):
    if endpoint.startswith("tcp://"):
        raise zmq.ZMQError(errno.EADDRINUSE)
    return really_bind(socket, endpoint)

zmq.Socket.bind = bind
sys.exit(main())
"""


def run_with_no_free_port(*flags):
    job = ["sh", "-c", 'echo "judge: $RANKWATCH_JUDGE"; test -S "$RANKWATCH_SOCKET" && exit 7']
    command = [sys.executable, "-c", WITH_NO_FREE_PORT, "run", *flags, "--", *job]
    return subprocess.run(command, env=job_environment(), capture_output=True, text=True, timeout=200)


def test_without_a_port_for_the_other_nodes_run_says_so_and_still_watches_this_one():
    result = run_with_no_free_port()
    assert (result.returncode, result.stdout) == (7, "judge: \n")
    assert result.stderr.splitlines()[0] == (
        "rankwatch: only this node is watched: cannot listen for nodes on tcp://*:*: Address already in use"
    )


def test_with_this_node_no_port_is_asked_for():
    result = run_with_no_free_port("--this-node")
    assert result.returncode == 7
    assert "cannot listen" not in result.stderr
