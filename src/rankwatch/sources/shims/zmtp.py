"""The PULL side of ZMTP 3.0 and 3.1 with the NULL mechanism (ZeroMQ RFCs 23 and 37). It touches no socket."""

import struct
from dataclasses import dataclass

from rankwatch.records.wire import MAX_BATCH_BYTES

READ_AHEAD_BYTES = 8192

MORE, LONG, COMMAND = 1, 2, 4
GREETING_BYTES, _SHORT_HEADER_BYTES, _LONG_HEADER_BYTES = 64, 2, 9
_MAX_COMMAND_BYTES = 4096
_long_header = struct.Struct(">BQ").pack
_MECHANISM = b"NULL".ljust(20, b"\0")
_READY, PING, _PONG = b"\x05READY", b"\x04PING", b"\x04PONG"


def _command(body: bytes) -> bytes:
    return bytes([COMMAND, len(body)]) + body


# Neither our greeting nor our READY depends on the peer's, so both can go out before it has said a word.
HANDSHAKE = (b"\xff" + bytes(8) + b"\x7f\x03\x01" + _MECHANISM).ljust(GREETING_BYTES, b"\0") + _command(
    _READY + b"\x0bSocket-Type\0\0\0\x04PULL"
)
LOOK = _command(b"\x04LOOK")  # our own command: it asks a shim to probe for longer, for a moment


class ProtocolError(ValueError):
    """The peer has broken the protocol, or passed a limit. Nothing more can be read from it."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What to send back for a frame that holds no batch. It may be empty."""

    data: bytes = b""


class Parser:
    def __init__(self) -> None:
        self.ready = False  # whether the peer's handshake is complete
        self.unread = b""
        self.wanted_bytes = READ_AHEAD_BYTES  # feed no more at once, and no more than one frame is ever held
        self._greeted = self._inside_message = False

    @property
    def inside_handshake(self) -> bool:
        return not self.ready and (self._greeted or bool(self.unread))

    @property
    def between_messages(self) -> bool:
        return self.ready and not (self.unread or self._inside_message)

    def feed(self, data: bytes) -> None:
        self.unread += data

    def take(self) -> bytes | Reply | None:
        """The next frame, or None until more is fed. A message of several frames gives one empty payload."""
        if not self._greeted and not self._take_greeting():
            return None
        data, self.wanted_bytes = self.unread, READ_AHEAD_BYTES
        if not data:
            return None
        flags = data[0]
        if flags > COMMAND | LONG or flags == COMMAND | MORE:
            raise ProtocolError(f"a frame has the flags {flags:#x}")
        start = _LONG_HEADER_BYTES if flags & LONG else _SHORT_HEADER_BYTES
        if len(data) < start:
            return None
        size = int.from_bytes(data[1:start])
        if size > (_MAX_COMMAND_BYTES if flags & COMMAND else MAX_BATCH_BYTES):
            raise ProtocolError(f"a frame has {size} bytes")
        if not self.ready and not flags & COMMAND:
            raise ProtocolError("a message came before READY")
        if len(data) < (end := start + size):
            self.wanted_bytes = end - len(data) + _LONG_HEADER_BYTES
            return None
        body, self.unread = data[start:end], data[end:]
        if not self.ready:
            _check_ready(body)
            self.ready = True
            return self.take()
        if flags & COMMAND:
            return _answer(body)
        if self._inside_message:
            self._inside_message = bool(flags & MORE)
            return Reply()
        if flags & MORE:
            self._inside_message = True
            return b""
        return body

    def _take_greeting(self) -> bool:
        data = self.unread
        check_version(data)
        if not _MECHANISM.startswith(data[12:32]):
            raise ProtocolError("the mechanism is not NULL")
        if len(data) >= GREETING_BYTES:
            self._greeted, self.unread = True, data[GREETING_BYTES:]
        return self._greeted


def whole_message(data: bytes) -> bytes:
    """Its body, if `data` is exactly one long frame, as nearly every read from a shim is. Otherwise nothing."""
    body = data[_LONG_HEADER_BYTES:]
    return body if data.startswith(_long_header(LONG, len(body))) else b""


def check_version(start: bytes) -> None:
    """An older peer would wait for ever for its kind of answer, so each field is judged as soon as it is there."""
    if start[:1] not in (b"", b"\xff") or start[9:10] not in (b"", b"\x7f") or b"" < start[10:11] < b"\x03":
        raise ProtocolError("the greeting is not that of ZMTP 3")


def _check_ready(body: bytes) -> None:
    if not body.startswith(_READY):
        raise ProtocolError("the first command is not READY")
    at = len(_READY)
    while at < len(body):
        name_end = at + 1 + body[at]
        name, value_start = body[at + 1 : name_end], name_end + 4
        at = value_start + int.from_bytes(body[name_end:value_start])
        if not name or at > len(body):
            raise ProtocolError("a property of READY is cut short")
        if name.lower() == b"socket-type" and body[value_start:at] != b"PUSH":
            raise ProtocolError("the peer is not a PUSH socket")


def _answer(command: bytes) -> Reply:
    """Like libzmq, it passes over a command that it does not know."""
    if not command or len(command) <= command[0]:
        raise ProtocolError("a command's name is cut short")
    if command.startswith(PING):
        context = command[len(PING) + 2 :]  # after the time to live
        return Reply(_command(_PONG + context[:16]))
    return Reply()
