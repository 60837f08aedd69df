#include "sites.h"

#include <stdio.h>
#include <string.h>
#include <unwind.h>

#include "clock.h"
#include "glibc.h"
#include "hash.h"
#include "identity.h"
#include "modules.h"

#define CLEARING_INTERVAL (10 * SECOND)
enum { MAX_FRAME_WORDS = 512 };

/* Loaded on demand, so that the shim depends on libc alone. */
static _Unwind_Reason_Code (*unwind)(_Unwind_Trace_Fn, void *);
static uintptr_t (*return_address)(struct _Unwind_Context *), (*frame_top)(struct _Unwind_Context *);

void sites_prepare(void)
{
    void *libgcc = dlopen("libgcc_s.so.1", RTLD_NOW);
    if (!libgcc)
        dlerror();
    else if ((return_address = find_symbol(libgcc, "_Unwind_GetIP")) &&
             (frame_top = find_symbol(libgcc, "_Unwind_GetCFA")))
        unwind = find_symbol(libgcc, "_Unwind_Backtrace");
}

struct walk {
    uintptr_t caller, frame;
    uintptr_t floor; /* the top of the frame before; 0 until the walk has passed the wrapper */
    struct stack *stack;
};

/* Each step gives a return address, and the top of the frame that returns there and so has saved it. */
static _Unwind_Reason_Code note_caller(struct _Unwind_Context *context, void *data)
{
    struct walk *walk = data;
    struct stack *stack = walk->stack;
    uintptr_t address = return_address(context), top = frame_top(context);
    if (!walk->floor) {
        if (top <= walk->frame)
            return _URC_NO_REASON;
        walk->floor = top;
        return address == walk->caller ? _URC_NO_REASON : _URC_END_OF_STACK;
    }
    const uintptr_t *place = (const uintptr_t *)top - 1; /* x86 needs no search */
    for (int words = 0; address && (uintptr_t)place >= walk->floor && words < MAX_FRAME_WORDS; words++, place--) {
        if (*place != address)
            continue;
        stack->callers[stack->caller_count].place = place;
        stack->callers[stack->caller_count].address = address;
        walk->floor = top;
        return ++stack->caller_count < STACK_DEPTH - 1 ? _URC_NO_REASON : _URC_END_OF_STACK;
    }
    return _URC_END_OF_STACK;
}

static uint16_t module_number(struct sites *sites, const char *name)
{
    for (int i = 0; i < sites->module_count; i++)
        if (strncmp(sites->modules[i], name, MODULE_NAME_SIZE - 1) == 0)
            return i;
    int number = sites->module_count;
    if (number >= MAX_MODULES - 1 && strcmp(name, "?") != 0)
        return module_number(sites, "?");
    snprintf(sites->modules[number], MODULE_NAME_SIZE, "%.*s", MODULE_NAME_SIZE - 1, name);
    __atomic_store_n(&sites->module_count, number + 1, __ATOMIC_RELEASE);
    return number;
}

static struct site unknown_site(struct sites *sites)
{
    return (struct site){.module = module_number(sites, "?")};
}

/* The executable's name is left out of the id, so that a renamed program keeps its contexts. */
static uint64_t hash_address(uint64_t hash, const struct module *module, uintptr_t address)
{
    return hash_mix(hash_text(hash, file_name(module->path)), address - module->base);
}

static struct site describe(struct sites *sites, const void *caller, const struct stack *stack)
{
    struct module module;
    if (!module_at(caller, &module)) /* code made at run time */
        return unknown_site(sites);
    struct site site = {
        .id = hash_address(0, &module, (uintptr_t)caller),
        .offset = (uintptr_t)caller - module.base,
        .module = module_number(sites, *module.path ? file_name(module.path) : identity.program),
    };
    for (int i = 0; i < stack->caller_count && module_at((void *)stack->callers[i].address, &module); i++)
        site.id = hash_address(site.id, &module, stack->callers[i].address);
    return site;
}

static __attribute__((noinline)) struct site learn(struct sites *sites, uint16_t *slot, uint64_t key,
                                                   const void *caller, const void *frame)
{
    if (sites->stack_count == MAX_STACKS) {
        /* Starting afresh serves a program that has moved on to another phase. Doing so often would cost too much. */
        int64_t now = monotonic_ns();
        if (now - (sites->cleared_ns ? sites->cleared_ns : identity.init_ns) < CLEARING_INTERVAL)
            return unknown_site(sites);
        sites->cleared_ns = now;
        sites->stack_count = 0;
        memset(sites->slots, 0, sizeof sites->slots);
        return sites_find(sites, caller, frame);
    }
    struct stack *stack = &sites->stacks[sites->stack_count];
    *stack = (struct stack){.key = key};
    if (unwind)
        unwind(note_caller, &(struct walk){.caller = (uintptr_t)caller, .frame = (uintptr_t)frame, .stack = stack});
    stack->site = describe(sites, caller, stack);
    *slot = ++sites->stack_count;
    return stack->site;
}

struct site sites_find(struct sites *sites, const void *caller, const void *frame)
{
    uint64_t key = hash_mix((uintptr_t)caller, (uintptr_t)frame);
    for (uint64_t probe = key;;) {
        uint16_t *slot = &sites->slots[probe++ % STACK_SLOTS];
        if (!*slot)
            return learn(sites, slot, key, caller, frame);
        const struct stack *stack = &sites->stacks[*slot - 1];
        if (stack->key != key)
            continue;
        int same = 0;
        while (same < stack->caller_count && *stack->callers[same].place == stack->callers[same].address)
            same++;
        if (same == stack->caller_count)
            return stack->site;
        /* The same site at the same depth, reached by another path. Where the paths part tells them apart. */
        probe = key = hash_mix(key + same, *stack->callers[same].place);
    }
}

static _Unwind_Reason_Code find_frame(struct _Unwind_Context *context, void *data)
{
    struct walk *walk = data;
    if (frame_top(context) <= walk->frame)
        return _URC_NO_REASON;
    walk->floor = return_address(context) != walk->caller ? frame_top(context) : 0;
    return _URC_END_OF_STACK;
}

bool frame_has_gone(const void *caller, const void *frame)
{
    struct walk walk = {.caller = (uintptr_t)caller, .frame = (uintptr_t)frame};
    if (unwind)
        unwind(find_frame, &walk);
    return walk.floor;
}
