/* Puts the wrappers in the place of an MPI's functions, as soon as that MPI has been loaded.
 *
 * The shim exports no MPI name, because a program would take that as a sign that its MPI has the call. Instead, it
 * changes the address in the MPI's own symbol table, for every later lookup, and in the references that the loader has
 * already filled in. docs/internals/shim.md gives the reasons for this design. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "glibc.h"
#include "settings.h"
#include "spellings.h"
#include "symbols.h"

struct redirection {
    const char *name;
    void *function, *wrapper;
};

struct pass {
    struct symbols *modules; /* all that are loaded, in the order of loading */
    int module_count, first_new;
    struct redirection *made;
    int made_count;
};

static int startup_modules; /* how many were loaded with the program; they stay, at the head of the list */
static unsigned long long loads_seen;
static bool mpi_is_loaded;

static bool write_or_give_up(const struct module *module, const void *place, uintptr_t value)
{
    bool written = module_write(module, (uintptr_t)place, value);
    if (!written)
        bindings_give_up("the MPI's symbols cannot be redirected");
    return written;
}

/* False again once the program has unloaded that MPI. */
static bool is_redirected(const struct symbol_name *name, const void *wrapper, const struct target *target)
{
    struct module home;
    if (!target->function || !module_at(target->function, &home))
        return false;
    struct symbols symbols = symbols_of(&home);
    const ElfW(Sym) *symbol = symbols_find_function(&symbols, name);
    return symbol && symbol_address(&symbols, symbol) == wrapper;
}

/* A plugin's serial stubs have MPI's names too, but not those of its profiling interface. A preloaded tool may have
 * none of those either, if it finds the next definition with dlsym. */
static bool leads_to_mpi(const struct symbols *symbols)
{
    return symbols->module.number < startup_modules || symbols_mention(symbols, "PMPI_") ||
           symbols_mention(symbols, "pmpi_");
}

static void redirect_first_definition(const char *text, void *wrapper, struct target *target, void *data)
{
    struct pass *pass = data;
    struct symbol_name name = symbol_name(text);
    for (struct symbols *home = pass->modules + pass->first_new; home < pass->modules + pass->module_count; home++) {
        const ElfW(Sym) *symbol = symbols_find_function(home, &name);
        if (!symbol || !leads_to_mpi(home))
            continue;
        void *function = symbol_address(home, symbol);
        /* An address outside the module is that of a wrapper, perhaps in a second copy of the shim. */
        if (!module_holds(&home->module, (uintptr_t)function) || is_redirected(&name, wrapper, target))
            return;
        target->function = function;
        if (write_or_give_up(&home->module, &symbol->st_value, (uintptr_t)wrapper - home->module.base))
            pass->made[pass->made_count++] = (struct redirection){text, function, wrapper};
        return;
    }
}

static bool is_mpi_name(const char *name)
{
    return strncmp(name, "MPI_", 4) == 0 || strncmp(name, "mpi_", 4) == 0;
}

/* The name counts as well as the address, since MPI_Send and PMPI_Send are often one function. */
static void redirect_reference(const struct module *module, const char *name, void *place, void *data)
{
    const struct pass *pass = data;
    if (!is_mpi_name(name))
        return;
    for (const struct redirection *made = pass->made; made < pass->made + pass->made_count; made++)
        if (memcmp(place, &made->function, sizeof made->function) == 0 && strcmp(name, made->name) == 0)
            write_or_give_up(module, place, (uintptr_t)made->wrapper);
}

static bool brings_mpi(const struct module *module, void *first_new)
{
    if (module->number < *(int *)first_new)
        return false;
    struct symbols symbols = symbols_of(module);
    struct symbol_name name = symbol_name("PMPI_Init");
    return symbols_find_function(&symbols, &name);
}

static bool brings_mpi_names(const struct module *module, void *first_new)
{
    if (module->number < *(int *)first_new)
        return false;
    struct symbols symbols = symbols_of(module);
    return symbols_define_any(&symbols, is_mpi_name);
}

static bool list_module(const struct module *module, void *data)
{
    struct pass *pass = data;
    pass->modules[module->number] = symbols_of(module);
    return module->number + 1 == pass->module_count;
}

static void redirect(int first_new, int module_count)
{
    struct pass pass = {calloc(module_count, sizeof *pass.modules), module_count, first_new,
                        calloc(wrapper_count, sizeof *pass.made), 0};
    if (pass.modules && pass.made) {
        modules_each(list_module, &pass);
        wrappers_each(redirect_first_definition, &pass);
        for (int i = 0; pass.made_count && i < module_count; i++)
            symbols_each_reference(&pass.modules[i], redirect_reference, &pass);
    } else {
        bindings_give_up("there is no memory to redirect the MPI's symbols");
    }
    free(pass.modules);
    free(pass.made);
}

/* What precedes the shim is left alone: the program itself, and tools that were preloaded before it. */
static void look_at_new_modules(unsigned long long loads)
{
    struct module shim;
    if (!module_at(look_at_new_modules, &shim))
        return;
    int count = modules_count(), first_new = shim.number + 1;
    if (!startup_modules)
        startup_modules = count;
    else if (loads - loads_seen < (unsigned)(count - first_new))
        first_new = count - (loads - loads_seen);
    loads_seen = loads;

    if (!mpi_is_loaded) {
        if (!modules_each(brings_mpi, &first_new) || switched_on("RANKWATCH_DISABLE"))
            return;
        mpi_is_loaded = true;
        first_new = shim.number + 1; /* a preloaded tool may have been there long before its MPI */
    } else if (!modules_each(brings_mpi_names, &first_new)) {
        return; /* an MPI loads dozens of plugins, and looking for every wrapper's name in each takes milliseconds */
    }
    redirect(first_new, count);
}

/* glibc's start-up code in every library calls this, if it exists, after relocation and before the library's
 * constructors. It is there for gprof. No wrapper of dlopen could act so early, or keep the caller's RPATH. */
__attribute__((visibility("default"))) void __gmon_start__(void)
{
    if (!libc_is_supported() || (!startup_modules && !environ)) /* libc has not been initialised yet */
        return;
    unsigned long long loads = modules_loaded_so_far();
    if (loads == loads_seen)
        return;
    /* Only inside dlopen does the loader's lock keep other threads from being half-way through a load. */
    struct module caller;
    if (startup_modules && (!module_at(__builtin_return_address(0), &caller) || caller.number < startup_modules))
        return;
    int error = errno;
    look_at_new_modules(loads);
    errno = error;
}

/* A program that was built with -pg has a __gmon_start__ of its own, which may hide ours. */
__attribute__((constructor)) static void look_at_startup_modules(void)
{
    if (!libc_is_supported())
        debug("this libc is not glibc 2.17 or later, so the program is not watched");
    else if (!startup_modules)
        look_at_new_modules(modules_loaded_so_far());
}
