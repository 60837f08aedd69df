/* Sweeps over 8 MB, which stay in a shared cache until a neighbour pushes them out. Each rank has its own grid.
 *
 * With an argument it stops after that many seconds, and prints its own measure of each sweep as it goes: the rank,
 * its pid, the Unix time, and the thread's CPU seconds, page faults and store bypass state. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { SIDE = 724 };
static double grids[2][SIDE][SIDE];

static double seconds_of(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void sweep(double (*restrict from)[SIDE], double (*restrict to)[SIDE])
{
    for (int i = 1; i < SIDE - 1; i++)
        for (int j = 1; j < SIDE - 1; j++)
            to[i][j] = 0.25 * (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]);
}

int main(int argc, char **argv)
{
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++)
            grids[0][i][j] = grids[1][i][j] = 1 + (i + j) % 7;
    setvbuf(stdout, NULL, _IOLBF, 0);
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double start = MPI_Wtime(), elapsed = 0;
    for (int side = 0; argc < 2 || elapsed < atof(argv[1]); side = !side) {
        sweep(grids[side], grids[!side]);
        elapsed = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        struct rusage usage;
        if (argc > 1 && getrusage(RUSAGE_THREAD, &usage) == 0)
            printf("%d %d %.6f %.6f %ld %d\n", rank, getpid(), seconds_of(CLOCK_REALTIME),
                   seconds_of(CLOCK_THREAD_CPUTIME_ID), usage.ru_minflt,
                   prctl(PR_GET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, 0, 0, 0));
    }
    return MPI_Finalize();
}
