/* Two ranks find the largest message that their MPI buffers. Then each waits for a send of that size, a large send,
 * and a receive. */
#include <mpi.h>

enum { LARGE = 300000, HUGE = 2 << 20 };

int main(int argc, char **argv)
{
    static char sent[HUGE], received[HUGE];
    int rank, buffered = 1;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int size = 1000; size < HUGE; size += size / 2) {
        int done = 0;
        MPI_Isend(sent, size, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD, requests);
        for (double end = MPI_Wtime() + 0.01; !done && MPI_Wtime() < end;)
            MPI_Test(requests, &done, statuses);
        buffered = done ? size : buffered;
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Recv(received, size, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD, statuses);
        MPI_Wait(requests, statuses);
    }
    MPI_Isend(sent, buffered, MPI_CHAR, 1 - rank, 2, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(sent, LARGE, MPI_CHAR, 1 - rank, 3, MPI_COMM_WORLD, &requests[1]);
    MPI_Irecv(received, 1, MPI_CHAR, 1 - rank, 4, MPI_COMM_WORLD, &requests[2]);
    MPI_Waitall(3, requests, statuses);
}
