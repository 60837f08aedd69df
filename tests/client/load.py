"""Measures what following many nodes costs the client: python tests/client/load.py NODES [curve]

One publisher stands for all the nodes, each under its own loopback address. It listens on those addresses only.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import zmq

from rankwatch.client.keys import create_keys, read_key_pair
from rankwatch.records.heartbeat import HEARTBEAT_SECONDS, Heartbeat

BEATS = 10


def usage(pid):
    """CPU seconds, resident MiB and descriptors."""
    stat = Path(f"/proc/{pid}/stat").read_text().split()
    seconds = (int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(stat[23]) * resource.getpagesize() / 2**20, len(list(Path(f"/proc/{pid}/fd").iterdir()))


def measure(nodes, curve, folder):
    public, secret = create_keys(folder / "cluster")
    socket = zmq.Context().socket(zmq.PUB)
    socket.linger = 0
    if curve:
        socket.curve_secretkey, socket.curve_server = read_key_pair(secret)[1], True
    with (folder / "nodes").open("w") as file:
        for number in range(nodes):
            socket.bind(f"tcp://127.1.{number // 250}.{number % 250 + 1}:*")
            print(socket.last_endpoint.decode(), file=file)
    body = msgspec.msgpack.encode(Heartbeat(host="n042", time=1.8e9, jobs=1, open_alerts=[], start_id="0" * 16))

    def beat():
        for _ in range(BEATS):
            socket.getsockopt(zmq.EVENTS)
            socket.send_multipart([b"heartbeat", body])
            time.sleep(HEARTBEAT_SECONDS)

    command = [sys.executable, "-m", "rankwatch", "watch", "--endpoints", folder / "nodes"]
    with (folder / "notices").open("w") as notices:
        watch = subprocess.Popen(command + ["--server-key", public] * curve, stderr=notices)
    try:
        for _ in range(1 + nodes // 1500):
            beat()
        before = usage(watch.pid)[0]
        beat()
        after, mebibytes, descriptors = usage(watch.pid)
    finally:
        watch.kill()
    print(f"{(after - before) / BEATS / nodes * 1e6:.0f} us a heartbeat of {len(body)} bytes, {before:.1f} s to start")
    notices = (folder / "notices").read_text().splitlines()
    out = len(notices) - 2 * sum("answers now" in line for line in notices)
    print(f"{mebibytes:.0f} MiB, {descriptors} descriptors, {out} nodes silent, {len(notices)} notices")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder:
        measure(int(sys.argv[1]), sys.argv[2:] == ["curve"], Path(folder))
