/* Counts with PAPI itself: argv[1] says whether it starts `before` or `after` MPI_Init. */
#include <dlfcn.h>
#include <mpi.h>
#include <papi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PAPI(name) ((__typeof__(&PAPI_##name))dlsym(dlopen("libpapi.so", RTLD_NOW | RTLD_GLOBAL), "PAPI_" #name))

static int set = PAPI_NULL;

static int start(void)
{
    return PAPI(is_initialized)() == PAPI_NOT_INITED && PAPI(library_init)(PAPI_VER_CURRENT) == PAPI_VER_CURRENT &&
           PAPI(create_eventset)(&set) == PAPI_OK && PAPI(add_named_event)(set, "perf::TASK-CLOCK") == PAPI_OK &&
           PAPI(start)(set) == PAPI_OK;
}

int main(int argc, char **argv)
{
    int before = strcmp(argv[1], "before") == 0, started = before && start();
    long long count = 0;
    MPI_Init(NULL, NULL);
    started = started || start();
    for (int i = 0; i < 2; i++) {
        usleep(110000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    int stopped = PAPI(stop)(set, &count) == PAPI_OK;
    printf("%d %d %d\n", started, stopped, count > 0);
    PAPI(shutdown)();
    MPI_Finalize();
}
