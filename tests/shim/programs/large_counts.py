"""mpi4py makes these calls by their large-count names wherever it finds those. Runs on two ranks."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank = world.Get_rank()
mine, got = array("i", [rank + 1] * 4), array("i", [0] * 4)
results = []

world.Sendrecv(mine, 1 - rank, recvbuf=got)
results.append(got.tolist())
world.Gatherv([mine, rank + 1], [got, (1, 2), (3, 0), MPI.INT] if rank == 0 else None)
results.append(got.tolist())
for counts in [(1, 1), (2, 2)]:
    world.Ialltoallv([mine, counts, (0, 2), MPI.INT], [got, counts, (2, 0), MPI.INT]).Wait()
results.append(got.tolist())
world.Reduce_scatter(mine, [got, 1 + 2 * rank], (1, 3))
results.append(got.tolist())
line = world.Create_dist_graph_adjacent(*([[1], []] if rank == 0 else [[], [0]]))
line.Neighbor_allgatherv([mine, 2], [got, [2] * (1 - rank), [2] * (1 - rank), MPI.INT])
results.append(got.tolist())
copy, request = world.Idup(MPI.INFO_ENV)
request.Wait()
if rank == 0:
    print(results, copy.Get_size())
