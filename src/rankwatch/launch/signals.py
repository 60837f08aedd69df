"""Gives a job each signal that `run` gets, exactly once.

A terminal, `timeout` or a scheduler signals a whole process group, so the job has had that one already, and mpirun
takes a second as an order to skip its clean-up. Nothing in a signal says whom else it went to. So a small shell waits
in the same group as a witness: if it was signalled too, then so was the job.
"""

import signal
import subprocess
import threading
from contextlib import suppress

PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS = [
    "/bin/sh",
    "-c",
    f"trap exit {' '.join(number.name[3:] for number in PASSED_ON)}; while read _; do echo; done",
]
_WAIT_FOR_WITNESS_SECONDS = 0.2


class SignalRelay:
    def __init__(self, job: "subprocess.Popen[bytes]") -> None:
        self._job = job
        self.first: int | None = None  # the first that asks for the job's end
        self._pending: list[int] = []
        self._witness = _start_witness()
        for number in PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    def _note(self, number: int, _frame: object) -> None:
        self.first = self.first or (None if number in (signal.SIGUSR1, signal.SIGUSR2) else number)
        self._pending.append(number)
        if len(self._pending) == 1:
            threading.Timer(_WAIT_FOR_WITNESS_SECONDS, self._pass_on).start()

    def _pass_on(self) -> None:
        numbers, self._pending = self._pending, []
        if _answers(self._witness):
            for number in numbers:
                self._job.send_signal(number)
        else:
            self._witness = _start_witness()


def _answers(witness: "subprocess.Popen[bytes]") -> bool:
    """On a busy node the witness may not have run since it was signalled. If it was, it exits before it can answer."""
    assert witness.stdin and witness.stdout
    with suppress(BrokenPipeError):
        witness.stdin.write(b"\n")
    return bool(witness.stdout.read(1))


def _start_witness() -> "subprocess.Popen[bytes]":
    """It ends with us, when its pipe closes."""
    return subprocess.Popen(_WITNESS, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
