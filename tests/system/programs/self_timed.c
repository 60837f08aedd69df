/* It measures its own useful time, and prints its three efficiencies. usage: self_timed {block,test,probe,nap} */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, size, done, value = 0;
    MPI_Init(&argc, &argv);
    double start = MPI_Wtime(), useful = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 150; step++) {
        double began = MPI_Wtime(), now, work = 0.001 + (step % 4 == 0 ? 0.006 * (rank == 0) : 0.007 * (rank == 1));
        while ((now = MPI_Wtime()) - began < work)
            continue;
        useful += now - began;
        MPI_Request request;
        if (strcmp(argv[1], "probe") == 0) {
            MPI_Isend(&rank, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &request);
            for (done = 0; !done;)
                MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &done, MPI_STATUS_IGNORE);
            MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Ibarrier(MPI_COMM_WORLD, &request);
        }
        for (done = strcmp(argv[1], "block") == 0; !done;) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            if (!done && strcmp(argv[1], "nap") == 0)
                usleep(100);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    double own[2] = {useful, MPI_Wtime() - start}, most[2], sum;
    MPI_Reduce(own, most, 2, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    MPI_Reduce(&useful, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%f %f %f\n", sum / size / most[0], most[0] / most[1], sum / size / most[1]);
    return MPI_Finalize();
}
