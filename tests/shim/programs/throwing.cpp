// An error handler throws through MPI and the shim.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <cstdio>
#include <mpi.h>

static void throw_out(MPI_Comm *, int *, ...) { throw 7; }

static __attribute__((noinline)) void wait_deep_down()
{
    volatile char depth[4096];
    for (depth[0] = 0; depth[0] < 3; depth[0] = depth[0] + 1)
        MPI_Barrier(MPI_COMM_WORLD);
}

int main()
{
    MPI_Errhandler handler;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_create_errhandler(throw_out, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    try {
        MPI_Send(&handler, 1, MPI_BYTE, 99, 0, MPI_COMM_WORLD);
    } catch (int thrown) {
        std::printf("caught %d\n", thrown);
    }
    wait_deep_down();
    MPI_Finalize();
}
