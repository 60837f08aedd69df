"""Stands between the subscribers' TCP port and libzmq, which bounds neither connections nor what a peer sends."""

from rankwatch.daemon.relay.forwarding import Relay

__all__ = ["Relay"]
