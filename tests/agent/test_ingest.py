"""The traps of a ZeroMQ socket that any user can write to, with the real libzmq and bare sockets as senders."""

import os
import resource
import select
import shutil
import signal
import socket
import stat
import threading
import time
import tracemalloc
from contextlib import ExitStack, closing, contextmanager, suppress
from types import SimpleNamespace

import pytest
import zmq
from structlog.testing import capture_logs

from rankwatch.records.errors import RankwatchError
from rankwatch.records.inputs import Received
from rankwatch.sources.shims import Ingest, blocklist, limits, reader
from rankwatch.sources.shims.zmtp import HANDSHAKE
from rigs.scenes import batch
from rigs.senders import GREETING, READY, as_user, connected, frame, is_closed, ping, raw_peer
from rigs.service import running_daemon, wait_until


@pytest.fixture
def ingest(socket_path):
    with closing(Ingest(socket_path)) as opened:
        yield opened


@contextmanager
def pusher(path, **options):
    with zmq.Context() as context, context.socket(zmq.PUSH) as push:
        for name, value in {"linger": 0, **options}.items():
            setattr(push, name, value)
        push.connect(f"ipc://{path}")
        yield push


def receive(ingest, count):
    received = []
    wait_until(lambda: received.extend(ingest.drain()) or len(received) >= count)
    return received


def payloads(ingest, count):
    return [received.payload for received in receive(ingest, count)]


def rest_of(ingest):
    """All that has been sent, although one drain ends early on a busy machine."""
    received = []
    while ingest.has_unread():
        received += ingest.drain()
    return received


@pytest.fixture
def unhurried(monkeypatch):
    """No drain is cut short because this process was kept from its core."""
    monkeypatch.setattr(reader, "_DRAIN_SECONDS", 3600)


def hold(path, count, data=b""):
    peers = [connected(path) for _ in range(count)]
    for peer in peers:
        with suppress(ConnectionError):
            peer.sendall(GREETING + READY + data)
    signal.pause()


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
        assert payloads(ingest, 1) == [b""]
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
    with raw_peer(socket_path) as peer, suppress(BlockingIOError):
        peer.setblocking(False)
        while sent < 64 << 20:
            peer.sendall(frame(bytes(65_536)))
            sent += 65_536
    assert 128 << 10 < sent < 1 << 20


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
        assert ingest.has_unread()
        wait_until(lambda: heard.extend(received.payload for received in ingest.drain(0)) or b"quiet" in heard)
    assert len(heard) < 100


@pytest.mark.parametrize(
    "stream",
    [
        b"hello world\n" * 50,
        bytes.fromhex("0100020078"),
        GREETING[:10] + b"\x01\x08",  # ZMTP 2.0
        GREETING.replace(b"NULL\0", b"CURVE"),
        GREETING + frame(b"early"),
        GREETING + ping(),
        GREETING + READY.replace(b"PUSH", b"PULL"),
        GREETING + READY.replace(b"\x04PUSH", b"\x05PUSH"),
        GREETING + READY + b"\x08\x00",
        GREETING + READY + b"\x05\x00",
        GREETING + READY + b"\x04\x00",
        GREETING + READY + b"\x06" + (4097).to_bytes(8),
        GREETING + READY + frame(bytes(65_537))[:9],
    ],
    ids=range(13),
)
def test_a_peer_that_breaks_the_protocol_is_closed_and_counted_once(ingest, socket_path, monkeypatch, stream):
    monkeypatch.setattr(limits, "HANDSHAKE_SECONDS", 3600)
    with connected(socket_path) as peer:
        peer.sendall(stream)
        assert receive(ingest, 1) == [Received(os.getuid(), os.getpid(), b"")]
        assert is_closed(peer)
    assert list(ingest.drain()) == []


def test_a_stream_may_be_split_at_every_byte(ingest, socket_path):
    heard = []
    with connected(socket_path) as peer:
        ingest.wait(30)
        for byte in GREETING + READY + frame(b"long") + b"\x04\x04\x03NEW" + ping(b"hi") + b"\x00\x05short":
            peer.sendall(bytes([byte]))
            heard += payloads(ingest, 0)
        assert heard + payloads(ingest, 2 - len(heard)) == [b"long", b"short"]
        assert peer.recv(1000) == HANDSHAKE + b"\x04\x07\x04PONGhi"


def test_libzmq_keeps_its_connection_through_heartbeats(ingest, socket_path):
    with pusher(socket_path, heartbeat_ivl=50, heartbeat_timeout=3000, routing_id=b"x" * 255) as push:
        with push.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            for _ in range(70):
                assert not monitor.poll(50)
                assert list(ingest.drain()) == []
            push.disable_monitor()
        push.send(bytes(65_536))
        assert payloads(ingest, 1) == [bytes(65_536)]
    assert ingest.busy


def test_all_that_was_sent_is_read_after_the_peer_has_left(ingest, socket_path):
    sent = [bytes([number]) * size for number, size in enumerate([1, 8183, 8184, 65_536, 300, 20_000])]
    connected(socket_path).close()  # as `doctor` does
    with connected(socket_path) as peer:  # it leaves our greeting unread, which makes its close a reset
        select.select([peer], [], [], 30)
        peer.sendall(GREETING + READY + b"".join(map(frame, sent)) + frame(b"killed here")[:-1])
    assert payloads(ingest, 6) == sent
    assert list(ingest.drain()) == []


def test_ranks_are_greeted_while_the_main_thread_computes_and_never_drains(ingest, socket_path):
    def ranks():
        peers = [connected(socket_path) for _ in range(200)]
        for peer in peers:
            assert peer.recv(1000) == HANDSHAKE
            peer.sendall(GREETING + READY + frame(b"brief"))

    with as_user(0, ranks) as job:
        while job.is_alive():
            sum(range(100_000))
    assert payloads(ingest, 200) == [b"brief"] * 200


def test_a_handshake_must_be_sent_in_time_but_may_be_read_late(ingest, socket_path, monkeypatch):
    monkeypatch.setattr(limits, "HANDSHAKE_SECONDS", 0.1)
    with connected(socket_path) as mute, connected(socket_path) as slow, raw_peer(socket_path) as quiet:
        slow.sendall(GREETING)
        assert ingest.has_unread()
        time.sleep(0.2)
        assert payloads(ingest, 2) == [b"", b""]
        assert (is_closed(mute), is_closed(slow)) == (True, True)
        quiet.sendall(frame(b"here"))
        assert payloads(ingest, 1) == [b"here"]


def test_a_message_that_never_ends_cannot_fill_the_memory(ingest, socket_path):
    heard, part = [], frame(bytes(65_536), more=True)
    with raw_peer(socket_path) as peer:
        tracemalloc.start()
        for _ in range(1000):
            peer.sendall(part)
            heard += [received.payload for received in rest_of(ingest)]
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        peer.sendall(frame(b"end") + frame(b"again"))
        assert heard + payloads(ingest, 1) == [b"", b"again"]
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("limit", "value", "data"), [("MAX_CONNECTIONS", 20, b""), ("MAX_BUFFERED_BYTES", 20_000, frame(bytes(992))[:-1])]
)
def test_one_user_gets_half_of_a_limit_and_the_next_a_quarter(ingest, socket_path, monkeypatch, limit, value, data):
    socket_path.parent.chmod(0o755)
    monkeypatch.setattr(limits, limit, value)
    for _ in range(2):  # what they held is free again once they have left
        with as_user(61001, hold, socket_path, 30, data):
            assert [received.uid for received in receive(ingest, 20)] == [61001] * 20
            with as_user(61002, hold, socket_path, 30, data):
                assert [received.uid for received in receive(ingest, 25)] == [61002] * 25
                with raw_peer(socket_path) as peer:
                    peer.sendall(frame(b"room"))
                    assert payloads(ingest, 1) == [b"room"]
        assert rest_of(ingest) == []


def test_users_take_turns_however_many_connections_they_have(ingest, socket_path, unhurried):
    def crowd():
        peers = [raw_peer(socket_path) for _ in range(100)]
        for peer in peers:
            peer.sendall(frame(b"loud") * 100)

    socket_path.parent.chmod(0o755)
    with as_user(61001, crowd) as process:
        process.join()
    with raw_peer(socket_path) as peer:
        peer.sendall(frame(b"quiet") * 5)
        assert ingest.has_unread()
        assert [one.payload for one in ingest.drain(3600)][:10] == [b"loud", b"quiet"] * 5


def test_past_the_budget_a_rank_gets_one_turn_and_other_connections_share_a_moment(socket_path, unhurried):
    with closing(Ingest(socket_path, lambda: 0.01)) as ingest, ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(raw_peer(socket_path)).sendall(frame(b"x") * 100)
        assert ingest.has_unread()
        assert len([time.sleep(0.001) for _ in ingest.drain(0, [os.getpid()])]) == 2


def test_past_the_budget_a_rank_that_has_exited_keeps_its_turn_until_its_last_batch(socket_path, unhurried):
    with closing(Ingest(socket_path, lambda: 0.01)) as ingest, ExitStack() as stack:
        with raw_peer(socket_path) as peer:
            peer.sendall(frame(b"x") * 5 + frame(b"last"))
            wait_until(lambda: list(ingest.drain(0, [os.getpid()])))
        for _ in range(20):
            stack.enter_context(raw_peer(socket_path)).sendall(frame(b"other") * 100)
        assert ingest.has_unread()
        assert b"last" in [time.sleep(0.001) or one.payload for _ in range(10) for one in ingest.drain(0)]


@pytest.mark.parametrize(("most_connects", "cpu_budget"), [(500, 1), (10**9, 0.03)])
def test_whoever_connects_without_end_is_blocked_for_a_while_and_no_one_else(
    socket_path, monkeypatch, most_connects, cpu_budget
):
    def flood():
        with suppress(PermissionError):
            while True:
                with suppress(BlockingIOError):
                    connected(socket_path).close()

    def may_connect(uid):
        with as_user(uid, lambda: os._exit(socket.socket(socket.AF_UNIX).connect_ex(str(socket_path)))) as process:
            process.join()
            return process.exitcode == 0

    socket_path.parent.chmod(0o755)
    clock = SimpleNamespace(monotonic=time.monotonic)
    monkeypatch.setattr(blocklist, "time", clock)
    monkeypatch.setattr(blocklist, "MAX_CONNECTS", most_connects)
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 100)
    with closing(Ingest(socket_path, lambda: cpu_budget)):
        with as_user(61001, flood) as flooder:
            flooder.join(30)
        cpu_budget = 1  # to empty the queue
        assert (may_connect(61001), may_connect(61002)) == (False, True)
        clock.monotonic = lambda: time.monotonic() + blocklist.BAR_SECONDS
        wait_until(lambda: may_connect(61001))


def test_with_no_descriptor_left_it_says_so_rests_and_recovers(ingest, socket_path):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    with socket.socket(socket.AF_UNIX) as peer:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
        with ExitStack() as stack:
            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, before)
            with suppress(OSError):
                while True:
                    stack.callback(os.close, os.dup(peer.fileno()))
            peer.connect(str(socket_path))
            peer.sendall(GREETING + READY + frame(b"patient"))
            assert "Too many open files" in wait_until(lambda: ingest.problem)
            cpu = time.process_time()
            time.sleep(0.5)
            assert time.process_time() - cpu < 0.1
        assert payloads(ingest, 1) == [b"patient"]
    wait_until(lambda: ingest.problem is None)


def abandon_socket(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{path}2")
    path.with_name(f"{path.name}2").replace(path)


@pytest.mark.parametrize(
    "accident",
    [os.unlink, abandon_socket, lambda path: shutil.rmtree(path.parent), lambda path: os.unlink(f"{path}.lock")],  # noqa: PTH108
    ids=["deleted", "replaced", "folder", "lock"],
)
def test_a_lost_file_comes_back_by_itself_and_connections_stay(ingest, socket_path, accident):
    with raw_peer(socket_path) as old, capture_logs() as logs:
        with ingest._listener._working:
            accident(socket_path)
        wait_until(lambda: logs)
        assert ([line["event"] for line in logs], ingest.rebinds, ingest.problem) == (["socket_restored"], 1, None)
        with raw_peer(socket_path) as new:
            old.sendall(frame(b"old"))
            new.sendall(frame(b"new"))
            assert sorted(payloads(ingest, 2)) == [b"new", b"old"]
    assert stat.S_IMODE(socket_path.parent.stat().st_mode) == 0o700
    with pytest.raises(RankwatchError, match="another daemon"):
        Ingest(socket_path)


def test_a_second_daemon_cannot_steal_a_socket_whose_lock_is_gone(ingest, socket_path):
    socket_path.with_name("events.sock.lock").unlink()
    with pytest.raises(RankwatchError, match="another daemon"):
        Ingest(socket_path)
    with pusher(socket_path) as push:
        push.send(b"mine")
        assert payloads(ingest, 1) == [b"mine"]


@pytest.mark.parametrize("first_closes", [False, True])
def test_a_daemon_that_took_the_free_name_keeps_it(socket_path, first_closes):
    with ExitStack() as stack:
        first = stack.enter_context(closing(Ingest(socket_path)))
        with first._listener._working:  # or it could take the name back first
            shutil.rmtree(socket_path.parent)
            second = Ingest(socket_path)
        with closing(second):
            assert "another daemon" in wait_until(lambda: first.problem)
            if first_closes:
                stack.close()
            with pusher(socket_path) as push:
                push.send(b"second")
                assert payloads(second, 1) == [b"second"]
        assert first_closes or wait_until(lambda: (first.rebinds, first.problem) == (1, None))


def test_a_file_that_took_the_sockets_place_is_reported_and_left_alone(socket_path):
    with closing(Ingest(socket_path)) as ingest:
        socket_path.with_name("draft").write_text("thesis")
        socket_path.with_name("draft").replace(socket_path)
        assert "not a socket" in wait_until(lambda: ingest.problem)
    assert socket_path.read_text() == "thesis"
