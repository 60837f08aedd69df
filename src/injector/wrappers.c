/*
 * Tells the fault library where each computation ends and begins. It is built twice, and preloaded on both sides of
 * the shim.
 *
 * Added work must come before the shim's stamp, to count as computation. So the OUTER wrappers run first, and then jump
 * to the shim by a tail call, which leaves it the application's own return address and stack. They never see the call
 * return; the inner ones do.
 */
#define _GNU_SOURCE
#include "../shim/wrappers.h"
#include "hooks.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

typedef intptr_t word;

static word unsupported(void)
{
    return 1;
}

/* Python loads MPI into a scope of its own, where RTLD_NEXT does not look. */
static void make_global(const char *symbol, const void *caller)
{
    Dl_info module;
    void *scope = dladdr(caller, &module) ? dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (scope && dladdr(dlsym(scope, symbol), &module))
        dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
}

static __attribute__((noinline)) void *find_next(const char *symbol, const void *caller)
{
    make_global(symbol, caller);
    void *next = dlsym(RTLD_NEXT, symbol);
    return next ? next : (void *)unsupported;
}

#ifdef OUTER
#define FORWARD(call)           \
    rankwatch_fault_approach(); \
    return call
#else
#define FORWARD(call)        \
    rankwatch_fault_enter(); \
    word result = call;      \
    rankwatch_fault_leave(); \
    return result
#endif

#define WRAPPER(symbol, count, tail)                                        \
    EXPORTED word symbol(EACH_##count(PARAMETER) TAIL_##tail(PARAMETER))    \
    {                                                                       \
        static word (*next)(EACH_##count(PARAMETER) TAIL_##tail(PARAMETER)); \
        if (!next)                                                          \
            next = find_next(#symbol, __builtin_return_address(0));         \
        FORWARD(next(EACH_##count(VALUE) TAIL_##tail(VALUE)));              \
    }

#define CALL(name, lower, spellings, count, strings, roles) \
    WRAPPER(MPI_##name, count, NONE)                        \
    WRAPPER(mpi_##lower##_, count, strings)                 \
    WRAPPER(mpi_##lower##_f08_, count, strings)
#include "../shim/calls.def"
