/* Two ranks exchange messages in many ways, and then wait for each other in a communicator with its ranks reversed. */
#include <mpi.h>

int main(int argc, char **argv)
{
    int rank, value = 0, flag = 0;
    MPI_Comm reversed, gone;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Message message;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &gone);
    MPI_Comm_free(&gone);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);

    MPI_Sendrecv_replace(&value, 1, MPI_INT, 1 - rank, 1, 1 - rank, 1, MPI_COMM_WORLD, statuses);
    MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Send_init(&rank, 1, MPI_INT, rank, 2, reversed, &requests[0]);
    MPI_Recv_init(&value, 1, MPI_INT, rank, 2, reversed, &requests[1]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
    }
    MPI_Isend(&rank, 1, MPI_INT, 1 - rank, 3, MPI_COMM_WORLD, &requests[0]);
    while (!flag)
        MPI_Improbe(1 - rank, 3, MPI_COMM_WORLD, &flag, &message, statuses);
    MPI_Mrecv(&value, 1, MPI_INT, &message, statuses);
    MPI_Wait(&requests[0], statuses);
    MPI_Bcast(&value, 1, MPI_INT, 1, reversed);

    MPI_Irecv(&value, 1, MPI_INT, rank, 4, reversed, &requests[1]);
    MPI_Waitany(2, requests, &flag, statuses);
}
