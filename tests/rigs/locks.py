"""The locks that any user can take on a store."""

import fcntl
import multiprocessing
import sqlite3
import time
from contextlib import closing, contextmanager

from rigs.senders import STRANGER, as_user


def read_lock(path):
    fcntl.lockf(file := path.open("rb"), fcntl.LOCK_SH)
    return file


def transaction(path):
    (database := sqlite3.connect(path)).execute("BEGIN")
    database.execute("SELECT * FROM sqlite_master").fetchall()
    return database


@contextmanager
def held_by_stranger(lock, path):
    def hold():
        with closing(lock(path)):
            held.set()
            time.sleep(200)

    held = multiprocessing.Event()
    with as_user(STRANGER, hold) as process:
        assert held.wait(30)
        yield process
