"""A stand-in for the daemon: a real ZeroMQ PULL socket that keeps what the shim sends."""

import threading
import time
from collections import Counter

import numpy as np
import zmq

from rankwatch.records.wire import TOTAL, decode_batch


class Collector:
    def __init__(self, path):
        self.payloads = []
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PULL)
        self._socket.bind(f"ipc://{path}")
        self._closing = threading.Event()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        while True:
            closing = self._closing.is_set()
            if self._socket.poll(100 if closing else 10):
                self.payloads.append(self._socket.recv())
            elif closing:
                return

    def batches(self):
        return [decode_batch(payload) for payload in self.payloads[:]]

    def wait_for(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition(batches := self.batches()):
            assert time.monotonic() < deadline, f"still waiting after {len(batches)} batches"
            time.sleep(0.01)
        return batches

    def close(self):
        """Reads on until the socket falls silent."""
        self._closing.set()
        self._reader.join()
        self._context.destroy(linger=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def totals(batches, field="count", rank=0):
    """One rank's final totals by call, summed over its threads."""
    latest = {batch.message.thread: batch for batch in batches if batch.message.rank == rank}
    sums = Counter()
    for batch in latest.values():
        sums.update(dict(zip(batch.calls, np.frombuffer(batch.message.totals, TOTAL)[field].tolist(), strict=True)))
    return dict(sums)


def events_in(batches):
    return sum(len(batch.events) + batch.message.folded for batch in batches)
