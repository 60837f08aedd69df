/* Two ranks wait for any tag and for any source, each beside a thread that may not call MPI. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static void *idle(void *unused)
{
    pause();
    return unused;
}

int main(void)
{
    int rank, values[2], which;
    MPI_Request requests[2];
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &which);
    pthread_create(&(pthread_t){0}, NULL, idle, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Irecv(&values[0], 1, MPI_INT, 1 - rank, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(&values[1], 1, MPI_INT, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitany(2, requests, &which, MPI_STATUS_IGNORE);
}
