#include "library.h"

#include <stdlib.h>
#include <string.h>

#include "glibc.h"
#include "settings.h"

/* A program that holds a copy relocation has moved the object out of the library. */
static word find_object(void *scope, const char *name)
{
    void *moved = find_symbol(RTLD_DEFAULT, name);
    return (word)(moved ? moved : find_symbol(scope, name));
}

/* The major version of the standard ABI of MPI 5; negative for a library with an ABI of its own. */
static int standard_abi_version(void *scope)
{
    int (*get_version)(int *, int *) = find_symbol(scope, "PMPI_Abi_get_version");
    int major = -1, minor;
    return get_version && get_version(&major, &minor) == 0 ? major : -1;
}

static bool choose_family(void *scope, struct library *mpi)
{
    int version = standard_abi_version(scope); /* first, since such a build may keep its maker's symbols */
    if (version == 1)
        *mpi = (struct library){.family = "the standard ABI", .standard = true, .world = 0x101, .null_type = 0x200,
                                .in_place = 1, .null_comm = 0x100, .null_request = 0x180, .null_int_request = 0x180,
                                .any_source = -1, .no_rank = -3, .root = -4, .cartesian = 211, .graph = 212,
                                .funneled = 1024, .self = 0x102};
    else if (version > 1)
        return false;
    else if (find_symbol(scope, "ompi_mpi_comm_world"))
        *mpi = (struct library){.family = "Open MPI", .world = find_object(scope, "ompi_mpi_comm_world"),
                                .null_type = find_object(scope, "ompi_mpi_datatype_null"), .in_place = 1,
                                .null_comm = find_object(scope, "ompi_mpi_comm_null"), .any_source = -1,
                                .null_request = find_object(scope, "ompi_request_null"), .no_rank = -2,
                                .self = find_object(scope, "ompi_mpi_comm_self"),
                                .root = -4, .cartesian = 1, .graph = 2, .funneled = 1};
    else if (find_symbol(scope, "MPIR_Dup_fn")) /* MPI_DUP_FN in the mpi.h of MPICH and its heirs */
        *mpi = (struct library){.family = "MPICH", .int_handles = true, .world = 0x44000000,
                                .null_type = 0x0c000000, .in_place = -1, .null_comm = 0x04000000,
                                .null_int_request = 0x2c000000, .any_source = -2, .no_rank = -1,
                                .root = -3, .cartesian = 2, .graph = 1, .funneled = 1, .self = 0x44000001};
    else
        return false;
    return true;
}

static bool find_functions(void *scope, struct library *mpi)
{
#define FIND(name) (mpi->name = find_symbol(scope, "PMPI_" #name))
#define FIND_F2C(kind) \
    (mpi->kind##_f2c = find_symbol(scope, mpi->standard ? "PMPI_" #kind "_fromint" : "PMPI_" #kind "_f2c"))
    FIND(Group_from_session_pset);
    FIND(Initialized);
    FIND_F2C(Session);
    if (!(FIND(Comm_group) && FIND(Group_translate_ranks) && FIND(Query_thread) && FIND(Comm_get_parent) &&
          FIND(Comm_create_keyval) && FIND(Comm_set_attr) && FIND(Comm_free_keyval)))
        mpi->Comm_get_parent = NULL; /* then it is watched without its operations */
    return FIND(Comm_rank) && FIND(Comm_size) && FIND(Comm_remote_size) && FIND(Comm_test_inter) && FIND(Topo_test) &&
           FIND(Cartdim_get) && FIND(Graph_neighbors_count) && FIND(Dist_graph_neighbors_count) &&
           FIND(Type_size_x) && FIND(Group_rank) && FIND(Group_size) && FIND(Group_free) &&
           (mpi->int_handles || (FIND_F2C(Comm) && FIND_F2C(Type)));
}

static void read_version(void *scope, struct library *mpi)
{
    enum { MAX_LIBRARY_VERSION_STRING = 8192 }; /* the longest in any family */
    int (*get_version)(char *, int *) = find_symbol(scope, "PMPI_Get_library_version");
    char *version = get_version ? calloc(1, MAX_LIBRARY_VERSION_STRING) : NULL;
    bool known = version && get_version(version, &(int){0}) == 0;
    if (known)
        debug("the MPI library is %.*s", (int)strcspn(version, ",\n"), version);
    mpi->buffers_any_size = known && strstr(version, "Intel(R) MPI");
    free(version);
}

const struct library *library_in(void *scope)
{
    static struct library *chosen;
    const void *key = find_symbol(scope, "PMPI_Init");
    struct library *known = __atomic_load_n(&chosen, __ATOMIC_ACQUIRE);
    if (key && !known) {
        struct library *mpi = malloc(sizeof *mpi);
        if (mpi && choose_family(scope, mpi) && find_functions(scope, mpi)) {
            mpi->key = key;
            read_version(scope, mpi);
            module_at(key, &mpi->home);
            module_numbered(0, &mpi->executable);
            if (__atomic_compare_exchange_n(&chosen, &known, mpi, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
                return mpi;
        }
        free(mpi);
    }
    return known && known->key == key ? known : NULL;
}

bool library_predefines(const struct library *mpi, word type)
{
    if (mpi->int_handles)
        return (uint32_t)type >> 24 == 0x4c;
    if (mpi->standard)
        return (uintptr_t)type < 4096;
    return module_holds(&mpi->home, type) || module_holds(&mpi->executable, type);
}

bool library_rank_and_size(const struct library *mpi, const void *session, int form, int *rank, int *size)
{
    int started = 1;
    if (!session && mpi->Initialized && (mpi->Initialized(&started) != 0 || !started))
        return false; /* the call went to serial stubs that are linked before the MPI */
    if (!session)
        return mpi->Comm_rank(mpi->world, rank) == 0 && mpi->Comm_size(mpi->world, size) == 0;

    /* Without MPI_Init there is no world communicator, but there is a process set of the same ranks. */
    if (!mpi->Group_from_session_pset || !(mpi->int_handles || mpi->Session_f2c))
        return false;
    word handle = mpi->int_handles ? *(const int *)session
                  : form & FORTRAN ? mpi->Session_f2c(*(const int *)session)
                                   : *(const word *)session;
    union { word wide; int narrow; } group = {0};
    if (mpi->Group_from_session_pset(handle, "mpi://WORLD", &group.wide) != 0)
        return false;
    handle = mpi->int_handles ? group.narrow : group.wide;
    bool found = mpi->Group_rank(handle, rank) == 0 && mpi->Group_size(handle, size) == 0;
    mpi->Group_free(&group.wide);
    return found;
}

bool library_was_spawned(const struct library *mpi)
{
    word parent = 0;
    return mpi->Comm_get_parent(&parent) == 0 && handle_behind(mpi, 0, (word)&parent) != mpi->null_comm;
}
