"""Rank 1 raises an exception, and rank 0 waits for it."""

from mpi4py import MPI


def solve(world):
    if world.rank == 1:
        raise ValueError("no such input")
    world.Barrier()


solve(MPI.COMM_WORLD)
