/* A serial program that would use MPI if it were there. */
#include <stdio.h>

__attribute__((weak)) int MPI_Init(int *, char ***);
__attribute__((weak)) void mpi_init_(int *);

int main(void)
{
    int ierror = 1;
    if (mpi_init_)
        mpi_init_(&ierror);
    puts((MPI_Init && MPI_Init(NULL, NULL) == 0) || ierror == 0 ? "parallel" : "serial");
}
