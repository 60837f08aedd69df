import errno
import os
import socket
import subprocess
import sys
import time

import msgspec
import pytest

from rankwatch.records.finding import Requests
from rankwatch.records.samples import Activity, StackSamples
from rankwatch.sources.sampling.connection import Connection
from rankwatch.sources.sampling.messages import LENGTH, Answer, encode
from rankwatch.sources.sampling.perf_event import why_refused
from rankwatch.sources.sampling.sensor import NODE_RATE_HZ, StackSensor, period_ns
from rigs.sampling import running

FORBIDDING = """
import ctypes, errno
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
seccomp.seccomp_rule_add(rules, 0x50000 | errno.EPERM, seccomp.seccomp_syscall_resolve_name(b"perf_event_open"), 0)
assert seccomp.seccomp_load(rules) == 0
from rankwatch.sources.sampling.sampler import why_impossible
print(why_impossible())
"""


def test_the_rate_falls_on_a_node_with_many_threads():
    assert period_ns(2) == period_ns(12) == round(1e9 / 49)
    assert all(NODE_RATE_HZ / 2 < threads * 1e9 / period_ns(threads) <= NODE_RATE_HZ for threads in (13, 128, 512))


def test_a_refusal_comes_with_its_remedy():
    assert "seccomp filter" in subprocess.check_output([sys.executable, "-c", FORBIDDING], text=True)
    assert "sysctl kernel.perf_event_paranoid=2" in why_refused(OSError(errno.EACCES, ""), 4)


def test_another_users_job_is_not_sampled_with_the_daemons_rights():
    sensor = StackSensor(start_after_seconds=0)
    with running(["sh", "-c", "echo; exec sleep 50"], user=65534) as pid:
        sensor.prepare(wanted := Requests(sampled=[(pid, pid)]))
        (record,) = sensor.poll(0, wanted)
    assert "privileged helper" in record.problem
    assert not sensor.pids()


def test_a_sampler_starts_only_for_a_job_that_has_lasted(monkeypatch):
    ours, theirs = socket.socketpair()
    started, sensor, wanted = [], StackSensor(), Requests(sampled=[(os.getpid(), os.getpid())])
    monkeypatch.setattr(Connection, "start", lambda: started.append(seconds) or Connection(ours))
    monkeypatch.setattr(time, "monotonic_ns", lambda: seconds * 10**9)
    with ours, theirs:
        for seconds in range(1, 10):  # one job of two seconds, and then one that goes on
            sensor.prepare(Requests() if seconds == 3 else wanted)
    assert started == [7]


def body(fields):
    return LENGTH.pack(len(encoded := msgspec.msgpack.encode({"samples": {"now_ns": 0, **fields}}))) + encoded


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (encode(Answer(StackSamples(0, [(1, 1, Activity.FILE, 1.0)]))), "not asked for"),
        (body({"stacks": [[os.getpid(), 1, 0, 1.0, [7], [0]]]}), "not there"),
        (body({"activities": [[os.getpid(), 1, 0, float("nan")]]}), "malformed"),
        (LENGTH.pack(1 << 30), "at most"),
    ],
    ids=["another process", "no such function", "not a number", "too long"],
)
def test_a_sampler_that_was_tampered_with_is_dropped(monkeypatch, message, problem):
    ours, theirs = socket.socketpair()
    monkeypatch.setattr(Connection, "start", lambda: Connection(ours))
    sensor, wanted = StackSensor(start_after_seconds=0), Requests(sampled=[(os.getpid(), os.getpid())])
    with theirs:
        theirs.sendall(bytes(8) + message)
        sensor.prepare(wanted)
        (record,) = sensor.poll(0, wanted) + sensor.poll(0, wanted)
    assert problem in record.problem
    assert not record.activities


def test_the_rate_falls_as_a_job_grows_older():
    assert [round(1e9 / period_ns(2, seconds * 10**9)) for seconds in (9, 10, 59, 60, 10**6)] == [49, 25, 25, 12, 12]
