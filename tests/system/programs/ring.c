/* A solver on a ring of ranks. usage: ring HABIT SECONDS [RANK [BYTES]]
 *
 * HABIT is `none`, an imbalance that is no fault, or a way to hang, which RANK brings about after SECONDS.
 * With more than two ranks the work is sleep, so that two cores can stand for more. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static const char *habit;
static int rank, size, odd, bytes = 16384;
static char out[1 << 20], in[2][1 << 20];

static int is(const char *name)
{
    return strcmp(habit, name) == 0;
}

/* It counts its own turns of the clock, so that time which is taken from it is work that is still to do. */
static void work(double seconds)
{
    if (size > 2) {
        nanosleep(&(struct timespec){(time_t)seconds, (seconds - (time_t)seconds) * 1e9}, NULL);
        return;
    }
    for (double before = MPI_Wtime(), after; seconds > 0; before = after)
        if ((after = MPI_Wtime()) - before < 5e-6)
            seconds -= after - before;
}

static void exchange(int tag)
{
    MPI_Request requests[4];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Irecv(in[0], bytes, MPI_CHAR, previous, 7, WORLD, &requests[0]);
    MPI_Irecv(in[1], bytes, MPI_CHAR, next, 9, WORLD, &requests[1]);
    MPI_Isend(out, bytes, MPI_CHAR, next, tag, WORLD, &requests[2]);
    MPI_Isend(out, bytes, MPI_CHAR, previous, 9, WORLD, &requests[3]);
    MPI_Status statuses[4];
    MPI_Waitall(4, requests, statuses);
}

static void serve_tasks(void)
{
    double task = 0;
    for (int worker = 1; rank == 0 && worker < size; worker++)
        MPI_Send(&(double){0.002 + 0.05 * drand48() * drand48()}, 1, MPI_DOUBLE, worker, 1, WORLD);
    for (int worker = 1; rank == 0 && worker < size; worker++)
        MPI_Recv(&task, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 2, WORLD, MPI_STATUS_IGNORE);
    if (rank) {
        MPI_Recv(&task, 1, MPI_DOUBLE, 0, 1, WORLD, MPI_STATUS_IGNORE);
        work(task);
        MPI_Send(&task, 1, MPI_DOUBLE, 0, 2, WORLD);
    }
}

static void hang(void)
{
    int other = (odd + 1) % size, partner = rank == odd ? other : odd, paired = rank == odd || rank == other, ends[2];
    MPI_Comm copy;
    MPI_Comm_split(WORLD, 0, -rank, &copy); /* with its ranks in reverse */
    if (is("receives") && paired)
        MPI_Recv(in[0], 1, MPI_CHAR, size - 1 - partner, 3, copy, MPI_STATUS_IGNORE);
    if (is("sends"))
        MPI_Send(out, sizeof out, MPI_CHAR, (rank + 1) % size, 3, WORLD);
    if (is("tag")) {
        bytes = 8;
        exchange(rank == odd ? 8 : 7);
    }
    if (is("communicator") && rank == odd)
        MPI_Send(out, 1, MPI_CHAR, size - 1 - other, 3, copy);
    if (is("communicator") && rank == other)
        MPI_Recv(in[0], 1, MPI_CHAR, odd, 3, WORLD, MPI_STATUS_IGNORE);
    if (is("collective") && rank == odd)
        MPI_Barrier(WORLD);
    if (is("root"))
        MPI_Bcast(in[0], 1, MPI_CHAR, rank == odd ? other : odd, WORLD);
    if (is("anyone") && rank == odd)
        MPI_Recv(in[0], 1, MPI_CHAR, MPI_ANY_SOURCE, 3, WORLD, MPI_STATUS_IGNORE);
    if (is("finalize") && rank == odd)
        exit(MPI_Finalize());
    if (is("die") && rank == odd)
        raise(SIGKILL);
    if (is("stop") && rank == odd)
        raise(SIGSTOP);
    if (is("loop") && rank == odd)
        for (volatile int ever = 1; ever;)
            continue;
    if (is("read") && rank == odd && pipe(ends) == 0 && read(ends[0], in[0], 1))
        abort();
    if (is("long") && rank == odd)
        work(7);
    MPI_Allreduce(MPI_IN_PLACE, ends, 1, MPI_INT, MPI_MAX, WORLD);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    habit = argv[1];
    odd = argc > 3 ? atoi(argv[3]) : 0;
    bytes = argc > 4 ? atoi(argv[4]) : bytes;
    double start = MPI_Wtime(), step = size > 2 ? 0.01 : 0.004, elapsed = 0;
    if (rank == 0 && puts("started"))
        fflush(stdout);
    for (int checkpoints = 1; elapsed < atof(argv[2]);) {
        if (is("master"))
            serve_tasks();
        else
            work(is("imbalance") && rank == odd ? 2 * step : step);
        if (is("checkpoint") && elapsed > 5 * checkpoints && checkpoints++ && rank == odd)
            usleep(2000000);
        exchange(7);
        elapsed = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    }
    hang();
    exchange(7);
    return MPI_Finalize();
}
