/* Asks an MPI 3 library for what it cannot do. */
#include <mpi.h>
#include <stdio.h>

__attribute__((weak)) int MPI_Send_c(const void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm);
__attribute__((weak)) int MPI_Barrier_init(MPI_Comm, MPI_Info, MPI_Request *);

int main(void)
{
    MPI_Request request;
    MPI_Init(NULL, NULL);
    printf("%d %d\n", MPI_Send_c("", (1LL << 32) + 1, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_WORLD) == MPI_ERR_COUNT,
           MPI_Barrier_init(MPI_COMM_WORLD, MPI_INFO_NULL, &request) == MPI_ERR_UNSUPPORTED_OPERATION);
    MPI_Finalize();
}
