/*
 * Tells the fault library where each computation ends and begins. It is built twice, and preloaded on both sides of
 * the shim.
 *
 * Added work must come before the shim's stamp, to count as computation. So the OUTER wrappers run first, and then jump
 * to the shim by a tail call, which leaves it the application's own return address and stack. They never see the call
 * return; the inner ones do.
 */
#define _GNU_SOURCE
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

#define TAIL_NONE(f)
#define TAIL_0(f) , f(ierror)
#define TAIL_1(f) TAIL_0(f), f(length0)
#define TAIL_2(f) TAIL_1(f), f(length1)

#define PARAMETER(name) word name
#define VALUE(name) name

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
