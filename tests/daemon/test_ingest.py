"""The traps of a ZeroMQ socket that any user can write to, against the real libzmq."""

import os
import resource
import signal
import socket
import stat
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
import zmq

from rankwatch.daemon import barring
from rankwatch.daemon import ingest as ingest_module
from rankwatch.daemon.ingest import Ingest
from rankwatch.records.errors import RankwatchError
from rankwatch.records.inputs import Received
from rigs.scenes import batch
from rigs.senders import as_user, frame, raw_peer
from rigs.service import running_daemon, wait_until


@pytest.fixture
def ingest(socket_path):
    with closing(Ingest(socket_path)) as opened:
        yield opened


@contextmanager
def pusher(path):
    with zmq.Context() as context, context.socket(zmq.PUSH) as push:
        push.linger = 0
        push.connect(f"ipc://{path}")
        yield push


def receive(ingest, count):
    received = []
    wait_until(lambda: received.extend(ingest.drain()) or len(received) >= count)
    return received


def test_the_kernel_says_who_sent_a_batch(ingest, socket_path):
    with pusher(socket_path) as push:
        push.send(b"hello")
        assert receive(ingest, 1) == [Received(os.getuid(), os.getpid(), b"hello")]


def test_every_user_may_connect_whatever_the_umask(socket_path):
    path, umask = socket_path.parent / "new" / "s", os.umask(0o077)
    try:
        with closing(Ingest(path)):
            assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o666, 0o755)
    finally:
        os.umask(umask)


def test_a_second_daemon_cannot_steal_the_socket(ingest, socket_path):
    with pytest.raises(RankwatchError, match="another daemon"):
        Ingest(socket_path)
    with pusher(socket_path) as push:
        push.send(b"mine")
        assert receive(ingest, 1)[0].payload == b"mine"


def test_a_path_may_have_107_bytes_and_no_more(socket_path):
    longest = socket_path.with_name("s" * (106 - len(str(socket_path.parent))))
    Ingest(longest).close()
    with pytest.raises(RankwatchError, match="over 107 bytes"):
        Ingest(longest.with_name(longest.name + "s"))


def test_a_file_in_the_sockets_place_is_left_alone(socket_path):
    socket_path.write_text("thesis")
    with pytest.raises(RankwatchError, match="not a socket"):
        Ingest(socket_path)
    assert socket_path.read_text() == "thesis"


def test_an_oversized_frame_ends_only_its_own_connection(ingest, socket_path):
    with raw_peer(socket_path) as rude, raw_peer(socket_path) as polite:
        rude.sendall(b"\x02" + (1 << 30).to_bytes(8))
        assert rude.recv(1) == b""
        polite.sendall(frame(b"fine"))
        assert [received.payload for received in receive(ingest, 1)] == [b"fine"]


def test_a_message_of_several_frames_is_one_malformed_batch(ingest, socket_path):
    with pusher(socket_path) as push:
        push.send_multipart([batch(), batch()])
        push.send(b"next")
        assert [received.payload for received in receive(ingest, 2)] == [b"", b"next"]


def test_a_peer_that_is_not_read_can_queue_under_a_megabyte(ingest, socket_path):
    sent = 0
    with raw_peer(socket_path) as peer, suppress(TimeoutError):
        peer.settimeout(1)
        while sent < 64 << 20:
            peer.sendall(frame(bytes(65_536)))
            sent += 65_536
    assert 128 << 10 < sent < 1 << 20


def test_a_message_that_never_ends_cannot_fill_the_memory(ingest, socket_path, monkeypatch):
    monkeypatch.setattr(ingest_module, "MAX_QUEUED_BYTES", 16 << 20)
    with raw_peer(socket_path) as peer, pytest.raises(ConnectionError):
        for _ in range(4000):
            peer.sendall(frame(bytes(65_536), more=True))
            ingest.limit_memory()
    with pusher(socket_path) as push:
        push.send(b"again")
        assert receive(ingest, 1)[0].payload == b"again"


def test_draining_ends_while_a_flood_goes_on(ingest, socket_path):
    with raw_peer(socket_path) as peer:

        def flood():
            with suppress(OSError):
                for _ in range(1000):
                    peer.sendall(frame(b"x") * 10_000)

        thread = threading.Thread(target=flood)
        thread.start()
        assert receive(ingest, 1000)
        assert thread.is_alive()
        peer.shutdown(socket.SHUT_RDWR)
        thread.join()


def test_hundreds_of_ranks_connect_at_once_to_a_daemon_that_was_given_few_descriptors(socket_path):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with running_daemon(socket_path, preexec_fn=few_descriptors) as daemon, ExitStack() as stack:
        daemon.process.send_signal(signal.SIGSTOP)  # stopped, it accepts nothing, so they all have to fit the backlog
        peers = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(300)]
        for peer in peers:
            peer.setblocking(False)
            peer.connect(str(socket_path))
        daemon.process.send_signal(signal.SIGCONT)
        for peer in peers:
            peer.settimeout(30)
            assert peer.recv(1) == b"\xff"
        assert daemon.process.poll() is None


def test_with_no_time_to_spare_every_peer_still_gets_a_turn(ingest, socket_path):
    with raw_peer(socket_path) as loud, raw_peer(socket_path) as quiet:
        loud.sendall(frame(b"loud") * 10_000)
        quiet.sendall(frame(b"quiet"))
        heard = []
        wait_until(lambda: heard.extend(received.payload for received in ingest.drain(0)) or b"quiet" in heard)
    assert len(heard) < 100


def test_whoever_filled_the_memory_is_barred_for_a_while_and_no_one_else(ingest, socket_path, monkeypatch):
    def hoard():
        with suppress(OSError), raw_peer(socket_path) as peer:
            while True:
                peer.sendall(frame(bytes(65_536), more=True))

    def may_connect(uid):
        with as_user(uid, lambda: os._exit(socket.socket(socket.AF_UNIX).connect_ex(str(socket_path)))) as process:
            process.join()
            return process.exitcode == 0

    socket_path.parent.chmod(0o755)
    monkeypatch.setattr(ingest_module, "MAX_QUEUED_BYTES", 32 << 20)
    with raw_peer(socket_path), as_user(61001, hoard) as hoarder:
        wait_until(lambda: ingest.limit_memory([os.getpid()]) or not hoarder.is_alive())
    assert (may_connect(61001), may_connect(61002)) == (False, True)
    later = time.monotonic() + barring.BAR_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    ingest.limit_memory()
    assert may_connect(61001)
