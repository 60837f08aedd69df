/* The executable and the shared libraries that are loaded in this process. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct module {
    const char *path; /* empty for the executable */
    uintptr_t base, start, end;
    int number; /* in the order of loading */
};

static inline bool module_holds(const struct module *module, uintptr_t address)
{
    return module->start <= address && address < module->end;
}

bool module_at(const void *address, struct module *module);
bool module_numbered(int number, struct module *module);
bool module_named(const char *prefix, struct module *module);

/* A handle for dlsym, to be closed with dlclose; NULL on failure. */
void *module_open(const struct module *module);

/* dlsym that leaves no message for the program's next dlerror(). */
void *find_symbol(void *scope, const char *name);

const char *file_name(const char *path);
