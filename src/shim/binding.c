#include "binding.h"

#include <stdlib.h>

#include "glibc.h"
#include "hash.h"
#include "modules.h"

static bool look_in(void *scope, const char *symbol, struct binding *binding)
{
    struct module home, shim;
    void *function = find_symbol(scope, symbol);
    if (!function || !module_at(function, &home) || !module_at(look_in, &shim) || home.start == shim.start)
        return false;
    module_open(&home); /* never closed: the binding must outlive the program's dlclose */
    binding->function = function;
    binding->mpi = library_in(scope);
    return true;
}

static bool look_in_module(const struct module *module, const char *symbol, struct binding *binding)
{
    void *scope = module_open(module);
    if (!scope)
        return false;
    bool found = look_in(scope, symbol, binding);
    dlclose(scope);
    return found;
}

/* Searches as the dynamic linker would: the global scope, and then the libraries that the caller depends on. */
static bool look_from(const void *caller, const char *symbol, struct binding *binding)
{
    binding->start = 0;
    binding->length = UINTPTR_MAX;
    if (look_in(RTLD_NEXT, symbol, binding))
        return true;

    /* Another plugin may bring other definitions, such as serial stubs, so this answer is for this caller only. */
    struct module module = {.path = "", .start = (uintptr_t)caller, .end = (uintptr_t)caller + 1};
    module_at(caller, &module);
    binding->start = module.start;
    binding->length = module.end - module.start;
    if (look_in_module(&module, symbol, binding))
        return true;

    /* A tail call or a foreign-function interface hides the true caller. Serial stubs are the last choice. */
    for (int number = 0; module_numbered(number, &module); number++)
        if (look_in_module(&module, symbol, binding) && binding->mpi)
            break;
    return binding->function;
}

static const char *stand_in(enum call call, int form)
{
    if (form == LARGE)
        return call_rows[call].name;
    return form == 0 && call == CALL_Comm_idup_with_info ? call_rows[CALL_Comm_idup].name : NULL;
}

const struct binding *binding_add(struct binding **list, const void *caller, const char *symbol, enum call call, int form)
{
    struct binding found = {.signature = signature_of(call, form), .name_hash = hash_text(0, call_rows[call].name)};
    if (!look_from(caller, symbol, &found)) {
        found.narrowed = true;
        if (!stand_in(call, form) || !look_from(caller, stand_in(call, form), &found))
            return NULL;
    }

    struct binding *binding = malloc(sizeof *binding);
    if (!binding)
        return NULL;
    *binding = found;
    while (!__atomic_compare_exchange_n(list, &binding->next, binding, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
    return binding;
}
