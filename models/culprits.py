"""Culprits for training besides the paper's nine. Each runs until it is killed: python3 culprits.py NAME.

A name starts with its true type: `sock` spends its time in socket calls, `mem` keeps touching several MiB or more, and
the rest are `cpu`. They are chosen to break the easy rules, such as "system time means sockets".
"""

import hashlib
import itertools
import os
import select
import socket
import sys
from collections.abc import Callable
from functools import partial

KIB, MIB = 1 << 10, 1 << 20
Step = Callable[[], object]


def spin(idle_bytes: int = 0) -> Step:
    idle = b"x" * idle_bytes
    return lambda: (idle, sum(number * number for number in range(1000)))


def digest(size: int) -> Step:
    data = b"x" * size
    return lambda: hashlib.blake2b(data).digest()


def pipe() -> Step:
    reader, writer = os.pipe()
    return lambda: os.read(reader, os.write(writer, bytes(32 * KIB)))


def read_zeros(size: int) -> Step:
    zeros, buffer = os.open("/dev/zero", os.O_RDONLY), bytearray(size)
    return lambda: os.readv(zeros, [buffer])


def copy(size: int) -> Step:
    source, target = bytearray(size), bytearray(size)
    return lambda: target.__setitem__(slice(None), source)


def allocate(size: int) -> Step:
    return lambda: b"x" * size


def objects() -> Step:
    return lambda: {number: str(number) for number in range(100_000)}


def with_idle_socket(step: Callable[[], Step]) -> Step:
    pair, work = socket.socketpair(), step()
    return lambda: (pair, work())


def converse(sender: socket.socket, receiver: socket.socket, size: int) -> Step:
    message = bytes(size)
    return lambda: receiver.recv(sender.send(message))


def unix(size: int) -> Step:
    return converse(*socket.socketpair(), size)


def udp() -> Step:
    end = socket.socket(type=socket.SOCK_DGRAM)
    end.bind(("127.0.0.1", 0))
    end.connect(end.getsockname())
    return converse(end, end, KIB)


def tcp() -> Step:
    listener = socket.create_server(("127.0.0.1", 0))
    return converse(socket.create_connection(listener.getsockname()), listener.accept()[0], 8 * KIB)


def with_work(step: Callable[[], Step], size: int) -> Step:
    talk, work = step(), digest(size)
    return lambda: (talk(), work())


def relay(family: socket.AddressFamily, size: int) -> Step:
    """Two processes with one socket each, which wait for it to be ready as event loops do."""
    if family == socket.AF_UNIX:
        ends = socket.socketpair()
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
    mine, other = ends if (sending := os.fork()) else reversed(ends)
    other.close()
    message = bytes(size)
    if sending:
        return lambda: (select.select([], [mine], []), mine.send(message))
    return lambda: (select.select([mine], [], []), mine.recv(size))


def stream(size: int, passes: int) -> Step:
    """Works so long on each block that a short look sees little of its memory."""
    data = memoryview(b"x" * size)
    blocks = itertools.cycle(data[start : start + 16 * KIB] for start in range(0, size, 16 * KIB))
    return lambda: [hashlib.blake2b(block).digest() for block in [next(blocks)] * passes]


def assorted(size: int) -> Step:
    """Takes turns at many routines, so that it touches much code and some data, but seldom."""
    import decimal, difflib, fractions, json, re, zlib  # noqa: E401, I001

    text, table = json.dumps({str(number): [number / 7] for number in range(200)}), bytearray(size)
    routines: list[Step] = [
        lambda: json.loads(text),
        lambda: zlib.compress(text.encode()),
        lambda: re.findall(r"(\d+)\.(\d)", text),
        lambda: difflib.SequenceMatcher(None, text[:300], text[300:600]).ratio(),
        lambda: decimal.Decimal(2).ln(decimal.Context(prec=300)),
        lambda: sum(fractions.Fraction(1, number) for number in range(1, 200)),
        lambda: sum(table[::4096]),
    ]
    table[::4096] = bytes(len(table[::4096]))
    return lambda: [routine() for routine in routines]


CULPRITS: dict[str, Callable[[], Step]] = {
    "cpu-spin": spin,
    "cpu-spin-large": partial(spin, 24 * MIB),
    "cpu-spin-socket": partial(with_idle_socket, spin),
    "cpu-digest": partial(digest, 384 * KIB),
    "cpu-digest-wide": partial(digest, 1536 * KIB),
    "cpu-pipe": pipe,
    "cpu-zeros": partial(read_zeros, 64 * KIB),
    "mem-copy": partial(copy, 3 * MIB),
    "mem-copy-socket": partial(with_idle_socket, partial(copy, 16 * MIB)),
    "mem-allocate": partial(allocate, 48 * MIB),
    "mem-objects": objects,
    "mem-zeros": partial(read_zeros, 16 * MIB),
    "sock-unix": partial(unix, KIB),
    "sock-unix-large": partial(unix, 64 * KIB),
    "sock-udp": udp,
    "sock-tcp": tcp,
    "sock-unix-working": partial(with_work, partial(unix, 8 * KIB), 1 * KIB),
    "sock-tcp-working": partial(with_work, tcp, 4 * KIB),
    "sock-unix-relay": partial(relay, socket.AF_UNIX, KIB),
    "sock-tcp-relay": partial(relay, socket.AF_INET, KIB),
    "mem-stream": partial(stream, 12 * MIB, 24),
    "mem-copy-small": partial(copy, 3 * MIB // 2),
    "mem-stream-small": partial(stream, 4 * MIB, 8),
    "cpu-assorted": partial(assorted, 256 * KIB),
    "cpu-assorted-wide": partial(assorted, MIB),
}

if len(sys.argv) < 2:
    print(*CULPRITS)
else:
    step = CULPRITS[sys.argv[1]]()
    while True:
        step()
