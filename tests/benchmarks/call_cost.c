/* Times bursts of MPI_Send through the shim, of PMPI_Send past it, and of two clock readings, side by side. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
    int bursts = atoi(argv[1]), calls = atoi(argv[2]), value = 0;
    double period_ns = atof(argv[3]) * 1e9;
    struct timespec stamp;
    MPI_Init(&argc, &argv);
    while (bursts--) {
        double start = now_ns();
        for (int i = 0; i < calls; i++)
            PMPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        double bare = now_ns();
        for (int i = 0; i < calls; i++)
            MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        double watched = now_ns();
        for (int i = 0; i < calls; i++) {
            clock_gettime(CLOCK_MONOTONIC, &stamp);
            clock_gettime(CLOCK_MONOTONIC, &stamp);
        }
        printf("burst %f %f %f\n", (bare - start) / calls, (watched - bare) / calls, (now_ns() - watched) / calls);
        while (now_ns() < start + period_ns)
            continue;
    }
    MPI_Finalize();
}
