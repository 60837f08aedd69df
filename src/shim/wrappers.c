/* The exported symbols. Each hands its arguments to intercept(), as words. */
#include "intercept.h"

/* MPI_Finalize takes no argument. Passing on one unused register spares it a template of its own. */
#define EACH_0(f) f(a0)
#define EACH_1(f) f(a0)
#define EACH_2(f) EACH_1(f), f(a1)
#define EACH_3(f) EACH_2(f), f(a2)
#define EACH_4(f) EACH_3(f), f(a3)
#define EACH_5(f) EACH_4(f), f(a4)
#define EACH_6(f) EACH_5(f), f(a5)
#define EACH_7(f) EACH_6(f), f(a6)
#define EACH_8(f) EACH_7(f), f(a7)
#define EACH_9(f) EACH_8(f), f(a8)
#define EACH_10(f) EACH_9(f), f(a9)
#define EACH_11(f) EACH_10(f), f(a10)
#define EACH_12(f) EACH_11(f), f(a11)
#define EACH_13(f) EACH_12(f), f(a12)

/* What follows C's arguments: nothing, or Fortran's ierror and the lengths of its strings. */
#define TAIL_NONE(f)
#define TAIL_0(f) , f(ierror)
#define TAIL_1(f) TAIL_0(f), f(length0)
#define TAIL_2(f) TAIL_1(f), f(length1)

#define PARAMETER(name) word name
#define VALUE(name) name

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
