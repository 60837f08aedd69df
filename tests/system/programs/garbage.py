"""A Python job whose ranks stop now and then, each at its own time, to collect garbage."""

import gc
import time

from mpi4py import MPI

world, start, heap = MPI.COMM_WORLD, time.monotonic(), [[] for _ in range(3_000_000)]
for step in range(10**6):
    cycles = [{"next": heap} for _ in range(100_000)]
    if step % 40 == 20 * world.rank:
        gc.collect()
    if world.bcast(time.monotonic() - start > 8):
        break
    world.Barrier()
