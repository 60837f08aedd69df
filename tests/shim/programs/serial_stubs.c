/* A plugin with an MPI of its own, as the serial builds of solver libraries have. */
int MPI_Init(void *argc, void *argv) { return 0; }
int MPI_Finalize(void) { return 0; }

int MPI_Comm_size(int comm, int *size)
{
    *size = comm;
    return 0;
}

int run(void)
{
    int size;
    MPI_Init(0, 0);
    MPI_Comm_size(42, &size);
    MPI_Finalize();
    return size;
}
