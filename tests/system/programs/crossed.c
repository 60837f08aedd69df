/* Two ranks work for a moment, and then each waits for a message from the other. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, value;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 30; step++) {
        usleep(10000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
