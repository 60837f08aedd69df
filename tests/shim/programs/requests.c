/* Two ranks complete requests in several ways, leave others open, and then wait. */
#include <mpi.h>

enum { MANY = 200 };

int main(int argc, char **argv)
{
    int rank, values[MANY], flag = 0, which;
    MPI_Request many[MANY], awaited[3], other;
    MPI_Status statuses[MANY];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < MANY; i++)
        MPI_Irecv(&values[i], 1, MPI_INT, 1 - rank, 1, MPI_COMM_WORLD, &many[i]);
    for (int i = 0; i < MANY; i++)
        MPI_Send(&rank, 1, MPI_INT, 1 - rank, 1, MPI_COMM_WORLD);
    while (!flag)
        MPI_Test(many, &flag, statuses);
    MPI_Waitany(MANY, many, &which, statuses);
    MPI_Waitall(MANY, many, statuses);

    MPI_Irecv(&values[0], 1, MPI_INT, 1 - rank, 2, MPI_COMM_WORLD, &awaited[0]);
    MPI_Irecv(&values[1], 1, MPI_INT, 1 - rank, 2, MPI_COMM_WORLD, &other);
    MPI_Test(&other, &flag, statuses);
    MPI_Issend(&rank, 1, MPI_INT, 1 - rank, 3, MPI_COMM_WORLD, &awaited[1]);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 3, MPI_COMM_WORLD);
    MPI_Send_init(&rank, 1, MPI_INT, 1 - rank, 4, MPI_COMM_WORLD, &awaited[2]); /* which is never started */
    MPI_Waitany(3, awaited, &which, statuses);
}
