"""Where a daemon listens unless it is told otherwise."""

SOCKET = "/run/rankwatch/events.sock"
PUBLISH = "tcp://127.0.0.1:9756"
METRICS = "127.0.0.1:9755"
