#include "narrow.h"

#include <stdlib.h>
#include <string.h>

#include "hash.h"
#include "payload.h"

enum { ERR_COUNT = 2, BUCKETS = 256 }; /* MPI_ERR_COUNT is the same in every family */

struct copy {
    struct copy *next;
    const int64_t *original;
    int length, values[];
};

/* MPI may read the arrays of a request until it completes, which the shim cannot tell. But the program must leave its
 * own array alone for just as long, so one lasting copy for each of the program's arrays can be refilled safely. */
static int *lasting_copy(const int64_t *original, int length)
{
    static struct copy *buckets[BUCKETS];
    struct copy **bucket = &buckets[hash_mix(0, (uintptr_t)original) % BUCKETS];
    struct copy *copy = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
    for (; copy; copy = copy->next)
        if (copy->original == original && copy->length == length)
            return copy->values;
    if (!(copy = malloc(sizeof *copy + length * sizeof(int))))
        return NULL;
    *copy = (struct copy){.original = original, .length = length};
    while (!__atomic_compare_exchange_n(bucket, &copy->next, copy, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
    return copy->values;
}

static bool narrow_array(const struct binding *binding, word *arguments, int position, int **temporary)
{
    const int64_t *original = (const int64_t *)arguments[position];
    if (!binding->mpi)
        return false;
    int length = original ? array_length(binding->mpi, &binding->signature, arguments, position) : 0;
    if (length == 0)
        return true;
    int *values = strchr(binding->signature.roles, 'q') ? lasting_copy(original, length)
                                                        : (*temporary = malloc(length * sizeof(int)));
    arguments[position] = (word)values;
    for (int i = 0; values && i < length; i++)
        if ((values[i] = (int)original[i]) != original[i])
            return false;
    return values;
}

word call_narrowed(const struct binding *binding, const word *arguments)
{
    const struct signature *signature = &binding->signature;
    if (signature->call == CALL_Comm_idup_with_info) /* hints may be ignored */
        return call_with(binding->function, signature, (word[MAX_ARGUMENTS]){arguments[0], arguments[2], arguments[3]});

    word narrow[MAX_ARGUMENTS];
    int *temporaries[MAX_ARGUMENTS] = {0};
    memcpy(narrow, arguments, sizeof narrow);
    const char *roles = signature->roles;
    bool fits = true;
    for (int i = 0; fits && roles[i]; i++) {
        if (roles[i] == 'n' || roles[i] == 'N')
            fits = narrow[i] == (int)narrow[i];
        else if (strchr("iolIL", roles[i]))
            fits = narrow_array(binding, narrow, i, &temporaries[i]);
    }
    word result = fits ? call_with(binding->function, signature, narrow) : ERR_COUNT;
    for (int i = 0; roles[i]; i++)
        if (temporaries[i])
            free(temporaries[i]);
    return result;
}
