"""What one subscriber may send over the life of its connection. libzmq may keep all of it but the heartbeats."""

import time

from rankwatch.sources.shims.zmtp import COMMAND, GREETING_BYTES, LONG, PING, ProtocolError, check_version

MAX_SUBSCRIPTIONS = 100
MAX_FRAME_BYTES = 512  # CURVE's handshake must fit too
MAX_BYTES = 8192

_PING_BYTES = range(7, 24)
_CURVE_PING_BYTES = range(40, 57)
_CURVE_PING_GAP_SECONDS = 0.4
_MAX_SHORT_BYTES = 100  # encrypted, a topic or a PONG is shorter than this, and the body of a message longer


class Allowance:
    def __init__(self, curve: bool) -> None:
        self._curve = curve
        self._frames_left, self._bytes_left = MAX_SUBSCRIPTIONS + (2 if curve else 1), MAX_BYTES
        self._greeting = self._unfinished = b""
        self._pinged = 0.0
        self._unanswered = 0  # encrypted frames that passed for PINGs, less the PONGs
        self._to_skip, self._sent_header = GREETING_BYTES, b""

    def admit(self, data: bytes) -> bytes:
        """Returns what may be passed on: the greeting as it comes, since peers take turns in it, then whole frames."""
        admitted = data[: GREETING_BYTES - len(self._greeting)]
        self._greeting += admitted
        check_version(self._greeting)
        rest = self._unfinished + data[len(admitted) :]
        while rest and len(rest) >= (start := 9 if rest[0] & LONG else 2):
            if (size := int.from_bytes(rest[1:start])) > MAX_FRAME_BYTES:
                raise ProtocolError(f"a frame has {size} bytes")
            if len(rest) < (end := start + size):
                break
            self._count(rest[0], rest[start:end])
            admitted, rest = admitted + rest[:end], rest[end:]
        self._unfinished = rest
        return admitted

    def note_sent(self, data: bytes) -> bytes:
        """Counts libzmq's PONGs, which only real PINGs get. A topic is short too, so each long frame cancels one."""
        if self._curve:
            stream, at = self._sent_header + data, self._to_skip
            while at < len(stream) and len(stream) >= (start := at + (9 if stream[at] & LONG else 2)):
                size = int.from_bytes(stream[at + 1 : start])
                self._unanswered += -1 if size <= _MAX_SHORT_BYTES else 1
                at = start + size
            self._to_skip, self._sent_header = max(at - len(stream), 0), stream[at:]
        return data

    def _count(self, flags: int, body: bytes) -> None:
        if self._curve:  # only the size shows, so any frame of that size passes for a PING
            is_ping, gap_seconds = len(body) in _CURVE_PING_BYTES, _CURVE_PING_GAP_SECONDS
        else:
            is_ping, gap_seconds = bool(flags & COMMAND) and body.startswith(PING), 0.04
            if (is_ping and len(body) not in _PING_BYTES) or (flags & COMMAND and not body):
                raise ProtocolError("a command has the wrong size")  # libzmq would read past its end
        if is_ping and (now := time.monotonic()) - self._pinged >= gap_seconds:
            self._pinged = now
            self._unanswered += self._curve
            if self._unanswered > MAX_SUBSCRIPTIONS:
                raise ProtocolError("too many frames had a PING's size, but were not PINGs")
            return
        self._frames_left -= 1
        self._bytes_left -= len(body)
        if min(self._frames_left, self._bytes_left) < 0:
            raise ProtocolError("it has sent too much")
