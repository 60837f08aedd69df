/* A job with one habit that leaves rank 1 off its core, or silent. usage: habits HABIT SECONDS */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void spin(double seconds)
{
    for (double until = now() + seconds; now() < until;)
        continue;
}

static void *spin_a_second(void *unused)
{
    spin(1);
    return unused;
}

int main(int argc, char **argv)
{
    int rank, provided, threads = 0, file = -1;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *habit = argv[1];
    double start = now(), seconds = atof(argv[2]);
    for (int more = 1; more;) {
        spin(strcmp(habit, "silence") == 0 ? seconds : 0.002);
        if (rank == 1 && now() - start > 3.5) {
            if (strcmp(habit, "sleep") == 0)
                usleep(20000);
            if (strcmp(habit, "thread") == 0 && !threads++)
                pthread_create(&thread, NULL, spin_a_second, NULL);
            if (strcmp(habit, "fsync") == 0) {
                file = file < 0 ? open("checkpoint", O_WRONLY | O_CREAT, 0600) : file;
                for (int i = 0; i < 50; i++)
                    if (write(file, argv[0], 1) != 1 || fsync(file))
                        return 1;
            }
        }
        more = now() - start < seconds;
        MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (threads)
        pthread_join(thread, NULL);
    return MPI_Finalize();
}
