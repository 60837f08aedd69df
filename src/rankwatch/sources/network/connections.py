"""The counters of this node's TCP connections, from the kernel's sock_diag, which needs no privilege."""

import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address

_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST_A_DUMP = 4, 20, 0x301
_ESTABLISHED, _INET_DIAG_INFO = 1 << 1, 2
_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")
_REQUEST = struct.Struct("BBBxI48x")
_ANSWER = struct.Struct("=B3x4x16s16s4xQ12xI4x")
# Of struct tcp_info: total_retrans, data_segs_out and dsack_dups.
_INFO = struct.Struct("=100xI52xI56xI")


@dataclass(frozen=True, slots=True)
class Connection:
    cookie: int  # the kernel's id of the socket, which it never reuses
    uid: int
    address: str
    peer: str
    segments: int
    retransmits: int  # without those that turned out to be needless


def connections() -> Iterator[Connection]:
    """Those to other hosts."""
    for family in (socket.AF_INET, socket.AF_INET6):
        for message in _dump(family):
            _, own, peer, cookie, uid = _ANSWER.unpack_from(message)
            if own != peer and (info := _attribute(message, _ANSWER.size, _INET_DIAG_INFO)):
                retransmits, segments, needless = _INFO.unpack_from(info.ljust(_INFO.size, b"\0"))
                address, other = (_text(packed[:4] if family == socket.AF_INET else packed) for packed in (own, peer))
                if not ip_address(other).is_loopback:
                    yield Connection(cookie, uid, address, other, segments, retransmits - needless)


def _text(packed: bytes) -> str:
    address = ip_address(packed)
    return str(isinstance(address, IPv6Address) and address.ipv4_mapped or address)  # noqa: RUF021


def _dump(family: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, _ESTABLISHED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _REQUEST_A_DUMP, 1, 0) + request)
        while data := kernel.recv(1 << 16):
            at = 0
            while at < len(data):
                length, kind, *_ = _HEADER.unpack_from(data, at)
                if kind != _BY_FAMILY:  # the end, or an error such as a kernel without this family
                    return
                yield data[at + _HEADER.size : at + length]
                at += length + -length % 4


def _attribute(message: bytes, at: int, wanted: int) -> bytes | None:
    while at < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == wanted:
            return message[at + _ATTRIBUTE.size : at + length]
        at += length + -length % 4
    return None
