/* The exported symbols. Each hands its arguments to intercept(), as words. */
#include "wrappers.h"

#include "intercept.h"

#define WRAPPER(symbol, form, name, count, tail)                                                   \
    __attribute__((visibility("default"))) word symbol(EACH_##count(PARAMETER) TAIL_##tail(PARAMETER)) \
    {                                                                                              \
        static struct binding *bindings;                                                           \
        word arguments[MAX_ARGUMENTS] = {EACH_##count(VALUE) TAIL_##tail(VALUE)};                  \
        return intercept(arguments, __builtin_return_address(0), &bindings, #symbol, CALL_##name, form); \
    }

/* Open MPI's Fortran layers call PMPI_* directly, so wrapping the C name alone would see nothing. */
#define PLAIN(name, lower, count, strings)                   \
    WRAPPER(MPI_##name, 0, name, count, NONE)                \
    WRAPPER(mpi_##lower##_, FORTRAN, name, count, strings)   \
    WRAPPER(mpi_##lower##_f08_, FORTRAN, name, count, strings)

/* MPICH's mpi_f08 has other names for the calls that take a buffer of any type. */
#define BUFFER(name, lower, count, strings) \
    PLAIN(name, lower, count, strings)      \
    WRAPPER(mpi_##lower##_f08ts_, FORTRAN, name, count, strings)

/* Large counts in mpi_f08 end in _f08ts_large_ in MPICH 4.0, which has none for files, and in _c_f08ts_ in 4.3. */
#define FILE_ACCESS(name, lower, count, strings)      \
    BUFFER(name, lower, count, strings)               \
    WRAPPER(MPI_##name##_c, LARGE, name, count, NONE) \
    WRAPPER(mpi_##lower##_c_f08ts_, FORTRAN | LARGE, name, count, strings)

#define COUNTED(name, lower, count, strings) \
    FILE_ACCESS(name, lower, count, strings) \
    WRAPPER(mpi_##lower##_f08ts_large_, FORTRAN | LARGE, name, count, strings)

/* These return memory, which `use mpi` can receive as a C pointer. */
#define ALLOCATING(name, lower, count, strings)                              \
    PLAIN(name, lower, count, strings)                                       \
    WRAPPER(MPI_##name##_c, LARGE, name, count, NONE)                        \
    WRAPPER(mpi_##lower##_c_f08_, FORTRAN | LARGE, name, count, strings)     \
    WRAPPER(mpi_##lower##_f08_large_, FORTRAN | LARGE, name, count, strings) \
    WRAPPER(mpi_##lower##_cptr_, FORTRAN, name, count, strings)

#define CALL(name, lower, spellings, count, strings, roles) spellings(name, lower, count, strings)
#include "calls.def"
