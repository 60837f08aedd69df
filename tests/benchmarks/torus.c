/* A stencil on a torus of 8 x 8 x 16 ranks, for SimGrid's SMPI. It prints its calls as benchmarks/timelines.py reads
 * them. usage: torus STEPS SEED IN_TURNS, where the last is 1 for six exchanges in turn, and 0 for all at once. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 1 << 20 };

static void note(int rank, int site, double start, const int *peers, int count)
{
    printf("%d %d %.6f %.6f", rank, site, start, MPI_Wtime());
    for (int i = 0; i < 6; i++)
        printf(" %d", i < count ? peers[i] : -1);
    printf("\n");
}

int main(int argc, char **argv)
{
    int rank, peers[6], sides[3] = {8, 8, 16};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int axis = 0, stride = 1; axis < 3; stride *= sides[axis++])
        for (int way = 0, at = rank / stride % sides[axis]; way < 2; way++)
            peers[2 * axis + way] = rank + ((at + (way ? 1 : sides[axis] - 1)) % sides[axis] - at) * stride;
    char *buffer = SMPI_SHARED_MALLOC(BYTES);
    unsigned seed = 1000003u * atoi(argv[2]) + 7919 * rank;
    double own = 0.97 + 0.06 * rand_r(&seed) / RAND_MAX, sum = 0;
    for (int step = atoi(argv[1]); step--;) {
        smpi_execute_flops(3e8 * own * (0.95 + 0.1 * rand_r(&seed) / RAND_MAX));
        MPI_Request requests[12];
        double start = MPI_Wtime();
        for (int i = 0; i < 6; i++) {
            MPI_Irecv(buffer, BYTES, MPI_CHAR, peers[i ^ 1], i, MPI_COMM_WORLD, &requests[2 * i]);
            MPI_Isend(buffer, BYTES, MPI_CHAR, peers[i], i, MPI_COMM_WORLD, &requests[2 * i + 1]);
            if (atoi(argv[3])) {
                MPI_Waitall(2, &requests[2 * i], MPI_STATUSES_IGNORE);
                note(rank, 1 + i, start, &peers[i & ~1], 2);
                start = MPI_Wtime();
            }
        }
        if (!atoi(argv[3])) {
            MPI_Waitall(12, requests, MPI_STATUSES_IGNORE);
            note(rank, 1, start, peers, 6);
        }
        start = MPI_Wtime();
        MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        note(rank, 0, start, peers, 0);
    }
    return MPI_Finalize();
}
