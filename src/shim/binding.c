#include "binding.h"

#include <stdlib.h>
#include <string.h>

#include "glibc.h"
#include "hash.h"
#include "modules.h"

struct definition {
    void *function;
    const struct library *mpi;
    struct module home;
};

static struct definition look_in(void *scope, const char *symbol)
{
    struct definition found = {.function = find_symbol(scope, symbol)};
    if (!found.function || !module_at(found.function, &found.home) || module_holds(&found.home, (uintptr_t)look_in))
        return (struct definition){0};
    found.mpi = library_in(scope);
    return found;
}

static struct definition look_in_module(const struct module *module, const char *symbol)
{
    void *scope = module_open(module);
    if (!scope)
        return (struct definition){0};
    struct definition found = look_in(scope, symbol);
    dlclose(scope);
    return found;
}

static struct definition look_from(const struct module *caller, const char *symbol)
{
    /* The global scope comes first, but only as it was when the caller was loaded. Open MPI joins it in MPI_Init,
     * and must not then capture an earlier plugin that has serial stubs of its own. */
    struct definition global = look_in(RTLD_NEXT, symbol), local = look_in_module(caller, symbol);
    if (global.function && !(local.function && local.home.number < global.home.number))
        return global;
    if (local.function)
        return local;

    /* A tail call or a foreign-function interface hides the true caller. Serial stubs are the last choice. */
    struct module module;
    for (int number = 0; !local.mpi && module_numbered(number, &module); number++) {
        struct definition found = look_in_module(&module, symbol);
        if (found.function)
            local = found;
    }
    return local;
}

static const char *stand_in(enum call call, int form)
{
    if (form == LARGE)
        return call_rows[call].name;
    return form == 0 && call == CALL_Comm_idup_with_info ? call_rows[CALL_Comm_idup].name : NULL;
}

const struct binding *binding_add(struct binding **list, const void *caller, const char *symbol, enum call call,
                                  int form)
{
    struct module module = {.path = "", .start = (uintptr_t)caller, .end = (uintptr_t)caller + 1};
    module_at(caller, &module);
    struct definition found = look_from(&module, symbol);
    bool narrowed = !found.function && stand_in(call, form);
    if (narrowed)
        found = look_from(&module, stand_in(call, form));
    struct binding *binding = found.function ? malloc(sizeof *binding) : NULL;
    if (!binding)
        return NULL;
    if (form == FORTRAN && strstr(file_name(found.home.path), "libmpi_ilp64.")) /* Intel MPI, for -i8 */
        form |= LARGE | WIDE_INTEGERS;

    module_open(&found.home); /* never closed: the binding must outlive the program's dlclose */
    *binding = (struct binding){
        .start = module.start,
        .length = module.end - module.start,
        .function = found.function,
        .mpi = found.mpi,
        .narrowed = narrowed,
        .signature = signature_of(call, form),
        .name_hash = hash_text(0, call_rows[call].name),
    };
    while (!__atomic_compare_exchange_n(list, &binding->next, binding, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
    return binding;
}
