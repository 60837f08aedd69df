"""What subscribers can cost the daemon, and the keys that it refuses."""

import os
import re
import socket
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import msgpack
import pytest
import zmq
from client.messages import JOB_END, alert

from rankwatch.client.keys import create_keys
from rankwatch.daemon.publisher import Publisher
from rankwatch.records.errors import RankwatchError
from rigs.service import wait_until

GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
READY = b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB"


@pytest.fixture
def publisher():
    with closing(Publisher("tcp://127.0.0.1:*")) as publisher:
        yield publisher


@pytest.fixture
def subscriber(publisher):
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.linger, subscriber.rcvtimeo = 0, 60_000
        subscriber.connect(publisher.endpoint)
        yield subscriber


def resident_mebibytes():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def bare_subscriber(publisher):
    """It has no queue of its own, so all of this process's growth is the publisher's."""
    connection = socket.create_connection(("127.0.0.1", int(publisher.endpoint.rpartition(":")[2])), timeout=60)
    connection.sendall(GREETING)
    received = b""
    while b"READY" not in received:
        received += connection.recv(1000)
    connection.sendall(READY)
    return connection


def test_a_subscriber_that_never_reads_costs_bounded_memory(publisher):
    large = [alert(str(number), account="x" * 4000) for number in range(100)]
    with bare_subscriber(publisher) as connection:
        connection.sendall(b"\0\x01\x01")
        connection.setblocking(False)

        def subscribed():
            publisher.job_end(JOB_END)
            with suppress(BlockingIOError):
                return b"job.end" in connection.recv(1000)

        wait_until(subscribed)
        before = resident_mebibytes()
        for _ in range(10_000):  # 330 MiB
            publisher.heartbeat("n042", 1, large)
        assert resident_mebibytes() - before < 60


def test_endless_subscriptions_end_only_that_connection(publisher, subscriber):
    subscriber.subscribe("job.end")
    wait_until(lambda: publisher.job_end(JOB_END) or subscriber.poll(0))
    before, errors = resident_mebibytes(), []

    def flood():
        with bare_subscriber(publisher) as connection:
            try:
                for _ in range(100_000):  # libzmq would keep over 1 GiB for them
                    connection.sendall(b"\0\xff\x01" + os.urandom(254))
            except ConnectionError as error:
                errors.append(error)

    thread = threading.Thread(target=flood)
    thread.start()
    sent = 0
    while thread.is_alive():
        publisher.job_end(JOB_END)
        sent += 1
        assert resident_mebibytes() - before < 60
        time.sleep(0.05)
    assert errors
    assert [subscriber.recv_multipart()[0] for _ in range(sent + 1)] == [b"job.end"] * (sent + 1)


def test_heartbeats_stay_small_and_take_turns_through_very_many_alerts(publisher, subscriber):
    for topic in ("fault.", "heartbeat", "job.end"):
        subscriber.subscribe(topic)
    alerts, listed = [alert(str(number)) for number in range(20_000)], set()
    wait_until(lambda: publisher.heartbeat("n042", 1, alerts) or subscriber.poll(50))
    while len(listed) < len(alerts):
        _, body = subscriber.recv_multipart()
        beat = msgpack.unpackb(body)
        assert len(body) < 40_000
        assert len(beat["open_alerts"]) + beat["open_alerts_omitted"] == len(alerts)
        ids = {each["id"] for each in beat["open_alerts"]}
        assert ids - listed
        listed |= ids
        publisher.heartbeat("n042", 1, alerts)


@pytest.mark.parametrize(
    ("key", "clients", "words"),
    [
        (None, ".", "needs `curve_key`"),
        ("absent", None, "no key file"),
        ("cluster.key", None, "holds no secret key"),
        ("mixed", None, "not a pair"),
        ("cluster.key_secret", "absent", "cannot find a NAME.key file"),
        ("cluster.key_secret", ".", "bad.key is not a CURVE key file"),
    ],
)
def test_keys_that_cannot_work_are_refused(tmp_path, key, clients, words):
    public, _ = create_keys(tmp_path / "cluster")
    (tmp_path / "mixed").write_text(f'{public.read_text()}secret-key = "{zmq.curve_keypair()[1].decode()}"')
    (tmp_path / "bad.key").write_text(f'public-key = "{"#" * 40}"')
    with pytest.raises(RankwatchError, match=words):
        Publisher("tcp://127.0.0.1:*", key and tmp_path / key, clients and tmp_path / clients)
