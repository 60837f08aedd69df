/* Finds the definition that a call would have reached without the shim. */
#pragma once
#include "library.h"

/* Where one symbol leads for the callers in one module. It never changes once it is in its symbol's list. */
struct binding {
    uintptr_t start, length;
    void *function;
    const struct library *mpi; /* NULL if the function's ABI is unknown */
    bool narrowed;             /* `function` is the MPI 3 call that stands in for a missing one */
    struct signature signature;
    uint64_t name_hash;
    struct binding *next;
};

static inline const struct binding *binding_for(struct binding **list, const void *caller)
{
    const struct binding *binding = __atomic_load_n(list, __ATOMIC_ACQUIRE);
    while (binding && (uintptr_t)caller - binding->start >= binding->length)
        binding = binding->next;
    return binding;
}

/* NULL if nothing defines the symbol. That is not remembered, since an MPI may be loaded later. */
const struct binding *binding_add(struct binding **list, const void *caller, const char *symbol, enum call, int form);
