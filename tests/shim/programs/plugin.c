/* Starts MPI on its first run, and ends it on its second. */
#include <mpi.h>

int run(void)
{
    int size, started;
    MPI_Initialized(&started);
    if (!started)
        MPI_Init(0, 0);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (started)
        MPI_Finalize();
    return size;
}
