"""A daemon that a test can stop or kill: it keeps each message as a numbered file."""

import itertools
import sys
from pathlib import Path

import zmq

socket = zmq.Context().socket(zmq.PULL)
socket.bind(f"ipc://{sys.argv[1]}")
print("listening", flush=True)
for number in itertools.count():
    draft = Path(sys.argv[2], "draft")
    draft.write_bytes(socket.recv())
    draft.rename(draft.with_name(f"{number:06}.batch"))
