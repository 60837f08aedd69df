/* What the shim asks of the MPI library itself, and the constants in which the families differ. */
#pragma once
#include "calls.h"
#include "modules.h"

struct library {
    const void *key; /* tells this library from another in the process */
    const char *family;
    bool int_handles, standard;
    bool buffers_any_size; /* Intel MPI takes in a whole message that has no receive yet */
    word world, self, null_type, null_comm, null_request, in_place;
    uint32_t null_int_request; /* in Fortran, and in C if handles are integers */
    int any_source, no_rank, root, cartesian, graph, funneled;
    struct module home, executable;

    /* PMPI names, so that no other tool counts our questions. All are local calls. */
    int (*Comm_rank)(word, int *), (*Comm_size)(word, int *), (*Comm_remote_size)(word, int *);
    int (*Comm_test_inter)(word, int *), (*Topo_test)(word, int *), (*Cartdim_get)(word, int *);
    int (*Graph_neighbors_count)(word, int, int *), (*Dist_graph_neighbors_count)(word, int *, int *, int *);
    int (*Type_size_x)(word, int64_t *);
    int (*Group_from_session_pset)(word, const char *, word *), (*Group_free)(word *);
    int (*Group_rank)(word, int *), (*Group_size)(word, int *);
    int (*Comm_group)(word, word *), (*Group_translate_ranks)(word, int, const int *, word, int *);
    int (*Comm_get_parent)(word *), (*Query_thread)(int *), (*Initialized)(int *);
    int (*Comm_create_keyval)(int (*)(word, int, void *, void *, void *, int *), int (*)(word, int, void *, void *), int *,
                              void *);
    int (*Comm_set_attr)(word, int, void *), (*Comm_free_keyval)(int *);
    word (*Comm_f2c)(int), (*Type_f2c)(int), (*Session_f2c)(int);
};

/* The MPI that dlsym finds in `scope`; NULL if there is none, or its ABI is unknown. A process gets at most one. */
const struct library *library_in(void *scope);

/* Such a type is never freed, so its handle never comes to mean another. */
bool library_predefines(const struct library *mpi, word type);

/* `session` points to the handle that MPI_Session_init gave, or is NULL after MPI_Init. */
bool library_rank_and_size(const struct library *mpi, const void *session, int form, int *rank, int *size);

/* Whether MPI_Comm_spawn started this process. Only after MPI_Init. */
bool library_was_spawned(const struct library *mpi);

/* Intel MPI keeps MPICH's integers under the standard ABI. */
static inline bool is_null_request(const struct library *mpi, uint32_t handle)
{
    return handle == mpi->null_int_request || (mpi->standard && handle == 0x2c000000);
}

static inline word handle_argument(const struct library *mpi, word (*f2c)(int), int form, word argument)
{
    if (form & FORTRAN)
        return mpi->int_handles ? *(const int *)argument : f2c(*(const int *)argument);
    return mpi->int_handles ? (int)argument : argument;
}

/* The communicator that an argument of type MPI_Comm * points to. */
static inline word handle_behind(const struct library *mpi, int form, word argument)
{
    if (form & FORTRAN || mpi->int_handles)
        return handle_argument(mpi, mpi->Comm_f2c, FORTRAN, argument);
    return *(const word *)argument;
}
