#include "modules.h"

#include <link.h>
#include <string.h>

#include "glibc.h"

struct search {
    enum { BY_ADDRESS, BY_NUMBER, BY_NAME } by;
    uintptr_t address;
    int number, visited;
    const char *prefix;
    struct module *found;
};

static int visit(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct search *search = data;
    struct module module = {info->dlpi_name ? info->dlpi_name : "", info->dlpi_addr, UINTPTR_MAX, 0, search->visited++};
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD)
            continue;
        if (module.start == UINTPTR_MAX) /* ELF lists them in rising order */
            module.start = module.base + segment->p_vaddr;
        module.end = module.base + segment->p_vaddr + segment->p_memsz;
    }
    bool matches = search->by == BY_ADDRESS  ? module_holds(&module, search->address)
                   : search->by == BY_NUMBER ? search->number == module.number
                                             : !strncmp(file_name(module.path), search->prefix, strlen(search->prefix));
    if (matches)
        *search->found = module;
    return matches;
}

/* dladdr would do, but it also searches the module's symbols one by one. */
bool module_at(const void *address, struct module *module)
{
    return dl_iterate_phdr(visit, &(struct search){BY_ADDRESS, .address = (uintptr_t)address, .found = module});
}

bool module_numbered(int number, struct module *module)
{
    return dl_iterate_phdr(visit, &(struct search){BY_NUMBER, .number = number, .found = module});
}

bool module_named(const char *prefix, struct module *module)
{
    return dl_iterate_phdr(visit, &(struct search){BY_NAME, .prefix = prefix, .found = module});
}

void *module_open(const struct module *module)
{
    void *handle = *module->path ? dlopen(module->path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!handle)
        dlerror();
    return handle;
}

void *find_symbol(void *scope, const char *name)
{
    void *symbol = dlsym(scope, name);
    if (!symbol)
        dlerror();
    return symbol;
}

const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
