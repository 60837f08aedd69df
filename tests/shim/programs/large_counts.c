/* Large-count calls on two ranks. The counts that an int cannot hold go to no rank, and so need no memory. */
#include <mpi.h>
#include <stdio.h>

int main(void)
{
    int rank, sum, gathered[3];
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int mine[] = {rank + 1, rank + 1};
    MPI_Send_c(mine, (1LL << 32) + 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Irecv_c(gathered, 1LL << 31, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allgatherv_c(mine, rank + 1, MPI_INT, gathered, (MPI_Count[]){1, 2}, (MPI_Aint[]){0, 1}, MPI_INT, MPI_COMM_WORLD);
    MPI_Allreduce_c(mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d %d %d %d\n", gathered[0], gathered[1], gathered[2], sum);
    MPI_Finalize();
}
