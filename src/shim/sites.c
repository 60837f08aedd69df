#include "sites.h"

#include <stdio.h>
#include <string.h>
#include <unwind.h>

#include "clock.h"
#include "glibc.h"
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
    struct site *site;
};

#ifdef __aarch64__
/* A return address may be saved with a signature in its top bits. XPACLRI strips it, or does nothing on an older core. */
static uintptr_t without_signature(uintptr_t saved)
{
    register uintptr_t link __asm__("x30") = saved;
    __asm__("hint #7" : "+r"(link));
    return link;
}

/* GCC saves it near the bottom of the frame, and Clang near the top. */
static const uintptr_t *place_to_try(const uintptr_t *floor, const uintptr_t *top, int tries)
{
    return tries % 2 ? top - 1 - tries / 2 : floor + tries / 2;
}
#else
static uintptr_t without_signature(uintptr_t saved)
{
    return saved;
}

/* x86 has it in the first place. */
static const uintptr_t *place_to_try(const uintptr_t *floor, const uintptr_t *top, int tries)
{
    (void)floor;
    return top - 1 - tries;
}
#endif

/* Each step gives a return address, and the top of the frame that returns there and so has saved it. */
static _Unwind_Reason_Code note_caller(struct _Unwind_Context *context, void *data)
{
    struct walk *walk = data;
    struct site *site = walk->site;
    uintptr_t address = return_address(context), top = frame_top(context);
    if (!walk->floor) {
        if (top <= walk->frame)
            return _URC_NO_REASON;
        walk->floor = top;
        return address == walk->caller ? _URC_NO_REASON : _URC_END_OF_STACK;
    }
    for (int tries = 0; address && tries < MAX_FRAME_WORDS && walk->floor + (tries + 1) * sizeof top <= top; tries++) {
        const uintptr_t *saved_at = place_to_try((const uintptr_t *)walk->floor, (const uintptr_t *)top, tries);
        if (without_signature(*saved_at) != address)
            continue;
        site->callers[site->caller_count].saved_at = saved_at;
        site->callers[site->caller_count].address = *saved_at;
        walk->floor = top;
        return ++site->caller_count < STACK_DEPTH - 1 ? _URC_NO_REASON : _URC_END_OF_STACK;
    }
    return _URC_END_OF_STACK;
}

static void add_path(struct sites *sites, const char *path)
{
    size_t length = strlen(path);
    if (*path != '/' || sites->path_bytes + length >= PATHS_SIZE - MAX_MODULES)
        length = 0;
    memcpy(sites->paths + sites->path_bytes, path, length);
    __atomic_store_n(&sites->path_bytes, sites->path_bytes + length + 1, __ATOMIC_RELEASE);
}

static uint16_t module_number(struct sites *sites, const char *name, const char *path)
{
    for (int i = 0; i < sites->module_count; i++)
        if (strncmp(sites->modules[i], name, MODULE_NAME_SIZE - 1) == 0)
            return i;
    int number = sites->module_count;
    if (number >= MAX_MODULES - 1 && strcmp(name, "?") != 0)
        return module_number(sites, "?", "");
    add_path(sites, path);
    snprintf(sites->modules[number], MODULE_NAME_SIZE, "%.*s", MODULE_NAME_SIZE - 1, name);
    __atomic_store_n(&sites->module_count, number + 1, __ATOMIC_RELEASE);
    return number;
}

/* The executable's name is left out of the id, so that a renamed program keeps its contexts. */
static uint64_t hash_address(uint64_t hash, const struct module *module, uintptr_t address)
{
    return hash_mix(hash_text(hash, file_name(module->path)), address - module->base);
}

static void describe(struct sites *sites, struct site *site, const void *caller)
{
    struct module module;
    if (!caller || !module_at(caller, &module)) { /* code made at run time has no module */
        site->module = module_number(sites, "?", "");
        return;
    }
    site->id = hash_address(site->id, &module, (uintptr_t)caller);
    site->offset = (uintptr_t)caller - module.base;
    site->module = *module.path ? module_number(sites, file_name(module.path), module.path)
                                : module_number(sites, identity.program, identity.path);
    for (int i = 0; i < site->caller_count; i++) {
        uintptr_t address = without_signature(site->callers[i].address);
        if (!module_at((void *)address, &module))
            break;
        site->id = hash_address(site->id, &module, address);
    }
}

/* Starting afresh serves a program that has moved on to another phase. Doing so often would cost too much. */
static bool make_room(struct sites *sites)
{
    int64_t now_ns = monotonic_ns();
    if (now_ns - (sites->cleared_ns ? sites->cleared_ns : identity.init_ns) < CLEARING_INTERVAL)
        return false;
    sites->cleared_ns = now_ns;
    sites->site_count = 0;
    memset(sites->slots, 0, sizeof sites->slots);
    return true;
}

struct site *sites_find(struct sites *sites, const struct binding *binding, const void *caller, const void *frame)
{
    uint64_t key = site_key(binding, caller, frame);
    struct site **slot;
    struct site *site = sites_look_up(sites, &key, &slot);
    if (site)
        return site;
    bool full = sites->site_count == MAX_SITES;
    if (full && make_room(sites))
        return sites_find(sites, binding, caller, frame);

    site = full ? &sites->unknown : &sites->sites[sites->site_count];
    *site = (struct site){.key = key, .id = binding->name_hash};
    if (!full) {
        if (unwind)
            unwind(note_caller, &(struct walk){.caller = (uintptr_t)caller, .frame = (uintptr_t)frame, .site = site});
        *slot = site;
        sites->site_count++;
    }
    describe(sites, site, full ? NULL : caller);
    return site;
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
