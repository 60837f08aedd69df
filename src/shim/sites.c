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
    const uintptr_t *saved_at = (const uintptr_t *)top - 1; /* x86 needs no search */
    for (int words = 0; address && (uintptr_t)saved_at >= walk->floor && words < MAX_FRAME_WORDS; words++, saved_at--) {
        if (*saved_at != address)
            continue;
        site->callers[site->caller_count].saved_at = saved_at;
        site->callers[site->caller_count].address = address;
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
    for (int i = 0; i < site->caller_count && module_at((void *)site->callers[i].address, &module); i++)
        site->id = hash_address(site->id, &module, site->callers[i].address);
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
