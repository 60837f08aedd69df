/* What the shim asks of the MPI library itself, and the constants in which the families differ. */
#pragma once
#include "calls.h"
#include "modules.h"

struct library {
    const void *key; /* tells this library from another in the process */
    const char *family;
    bool int_handles;
    word world, null_type, in_place;
    int root, cartesian, graph, unsupported_error;
    struct module home, executable;

    /* PMPI names, so that no other tool counts our questions. All are local calls. */
    int (*Comm_rank)(word, int *), (*Comm_size)(word, int *), (*Comm_remote_size)(word, int *);
    int (*Comm_test_inter)(word, int *), (*Topo_test)(word, int *), (*Cartdim_get)(word, int *);
    int (*Graph_neighbors_count)(word, int, int *), (*Dist_graph_neighbors_count)(word, int *, int *, int *);
    int (*Type_size_x)(word, int64_t *);
    int (*Group_from_session_pset)(word, const char *, word *), (*Group_free)(word *);
    int (*Group_rank)(word, int *), (*Group_size)(word, int *);
    word (*Comm_f2c)(int), (*Type_f2c)(int), (*Session_f2c)(int);
};

/* The MPI that dlsym finds in `scope`; NULL if there is none, or its ABI is unknown. A process gets at most one. */
const struct library *library_in(void *scope);

/* Such a type is never freed, so its handle never comes to mean another. */
bool library_predefines(const struct library *mpi, word type);

/* `session` points to the handle that MPI_Session_init gave, or is NULL after MPI_Init. */
bool library_rank_and_size(const struct library *mpi, const void *session, int form, int *rank, int *size);

static inline word handle_argument(const struct library *mpi, word (*f2c)(int), int form, word argument)
{
    if (form & FORTRAN)
        return mpi->int_handles ? *(const int *)argument : f2c(*(const int *)argument);
    return mpi->int_handles ? (int)argument : argument;
}
