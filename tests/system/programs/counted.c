/* Counts for the stand-in libpapi. Rank 1's steps take twice as long in two stretches: in the first its clock is slow,
 * and in the second it has twice the work. Steps are timed by CPU time, so the real core's speed plays no part. */
#include <mpi.h>
#include <time.h>

long long fake_counts[2]; /* instructions and cycles */

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 4400; step++) {
        int slow_clock = rank == 1 && step >= 1500 && step < 2200, more_work = rank == 1 && step >= 3200 && step < 4200;
        for (double end = cpu_seconds() + 0.002 * (1 + slow_clock + more_work); cpu_seconds() < end;)
            continue;
        fake_counts[0] += 8000000 * (1 + more_work);
        fake_counts[1] += 6000000 * (1 + more_work);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
