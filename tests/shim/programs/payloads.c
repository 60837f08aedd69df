/* Valid calls on two ranks, with rubbish wherever MPI ignores an argument. */
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#define WORLD MPI_COMM_WORLD
#define NO_TYPE ((MPI_Datatype)(intptr_t)8)
#define NO_COUNTS ((int *)NULL)

int main(void)
{
    int rank, in[64] = {0}, out[64] = {0}, counts[] = {1, 2}, twos[] = {2, 2}, places[] = {0, 8};
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Allgather(MPI_IN_PLACE, 7, MPI_DATATYPE_NULL, in, 3, MPI_INT, WORLD);
    MPI_Alltoallv(MPI_IN_PLACE, NO_COUNTS, NO_COUNTS, MPI_DATATYPE_NULL, in, twos, places, MPI_INT, WORLD);
    MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0) {
        MPI_Gather(MPI_IN_PLACE, 7, NO_TYPE, in, 2, MPI_INT, 0, WORLD);
        MPI_Scatterv(out, counts, places, MPI_INT, MPI_IN_PLACE, 7, NO_TYPE, 0, WORLD);
    } else {
        MPI_Gather(out, 2, MPI_INT, NULL, 7, MPI_DATATYPE_NULL, 0, WORLD);
        MPI_Scatterv(NULL, NO_COUNTS, NO_COUNTS, MPI_DATATYPE_NULL, in, 2, MPI_INT, 0, WORLD);
    }

    MPI_Comm inter, ring, graph, line;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, 0, &inter);
    if (rank == 0)
        MPI_Scatter(out, 5, MPI_INT, NULL, 7, MPI_DATATYPE_NULL, MPI_ROOT, inter);
    else
        MPI_Scatter(NULL, 7, MPI_DATATYPE_NULL, in, 5, MPI_INT, 0, inter);
    MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){1}, 0, &ring);
    MPI_Neighbor_allgatherv(out, 2, MPI_INT, in, twos, places, MPI_INT, ring);
    MPI_Graph_create(WORLD, 2, counts, (int[]){1, 0}, 0, &graph);
    MPI_Neighbor_alltoallv(out, counts, places, MPI_INT, in, counts, places, MPI_INT, graph);
    int other = 1 - rank;
    MPI_Request request;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &other, counts, 1, &other, counts, MPI_INFO_NULL, 0, &line);
    MPI_Ineighbor_allgatherv(out, 2, MPI_INT, in, twos, places, MPI_INT, line, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    for (int length = 1; length <= 3; length++) { /* each type takes the handle of the one before */
        MPI_Datatype type;
        MPI_Type_contiguous(length, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Send(out, 1, type, MPI_PROC_NULL, 0, WORLD);
        MPI_Type_free(&type);
    }

    MPI_Win window;
    int *base;
    MPI_Win_allocate(64, 4, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 3, MPI_INT, 1 - rank, 0, 3, MPI_INT, window);
    MPI_Fetch_and_op(out, in, MPI_INT, 1 - rank, 4, MPI_SUM, window);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, in + 8, 2, MPI_INT, 1 - rank, 8, 2, MPI_INT, MPI_NO_OP, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int failed = MPI_Ssend(out, 1, MPI_INT, 99, 0, WORLD) != MPI_SUCCESS;
    MPI_Finalize();
    return !failed;
}
