/* A job with one habit, which sets in after 3.5 s. None is a fault from outside. usage: habits HABIT SECONDS [STEP] */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *habit;
static double step = 0.002;
static int rank;

static int is(const char *name)
{
    return strcmp(habit, name) == 0;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* It counts its own turns of the clock, so that time which is taken from it is work that is still to do. */
static void spin(double seconds)
{
    for (double before = now(), after; seconds > 0; before = after)
        if ((after = now()) - before < 50e-6)
            seconds -= after - before;
}

static void *spin_a_second(void *unused)
{
    for (double until = now() + 1; now() < until;)
        continue;
    return unused;
}

/* As OpenMP does, it takes the last of the rank's cores, and leaves the first to the thread that calls MPI. */
static void bind_to(int last)
{
    cpu_set_t cores;
    int core = -1;
    sched_getaffinity(0, sizeof cores, &cores);
    for (int at = 0; at < CPU_SETSIZE; at++)
        core = CPU_ISSET(at, &cores) && (last || core < 0) ? at : core;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

static void *spin_for_ever(void *unused)
{
    bind_to(1);
    for (;;)
        spin(1);
    return unused;
}

static void write_through(int times)
{
    int file = open("checkpoint", O_WRONLY | O_CREAT, 0600);
    while (times--)
        if (write(file, habit, 1) != 1 || fsync(file))
            exit(1);
    close(file);
}

static void serve_a_task(void)
{
    double task = step * (0.2 + 20 * drand48() * drand48());
    MPI_Bcast(&task, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    spin(rank ? task : step / 10);
}

/* `since` is the time since the habit set in. */
static double length_of_step(double since)
{
    if (is("phase") && since > 0)
        return 2 * step;
    if (is("grow") && since > 0)
        return step * (1 + since / (4 - rank));
    if (is("shift") && since > 0)
        return step * (rank ? 1.45 : 0.55);
    return is("imbalance") ? step * (1 + rank) : step;
}

int main(int argc, char **argv)
{
    int provided, done = 0;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    habit = argv[1];
    step = argc > 3 ? atof(argv[3]) : step;
    double start = now(), seconds = atof(argv[2]);
    if (is("workers")) {
        pthread_create(&thread, NULL, spin_for_ever, NULL);
        bind_to(0);
    }
    if (is("ends") && rank == 0)
        spin(2);
    for (int more = 1; more;) {
        double since = now() - start - 3.5;
        if (is("master"))
            serve_a_task();
        else
            spin(is("silence") ? seconds : length_of_step(since));
        if (since > 0 && rank == 1) {
            if (is("sleep"))
                usleep(20000);
            if (is("thread") && !done++)
                pthread_create(&thread, NULL, spin_a_second, NULL);
            if (is("fsync"))
                write_through(50);
            if (is("checkpoint") && since > 2 * done && ++done)
                write_through(300);
        }
        if (since > 0 && rank == 0 && is("serial") && !done++)
            spin(6.5);
        more = now() - start < seconds;
        MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (is("thread") && done)
        pthread_join(thread, NULL);
    if (is("ends") && rank == 0)
        spin(2);
    return MPI_Finalize();
}
