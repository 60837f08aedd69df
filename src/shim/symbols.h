/* A loaded module's dynamic symbols, read from memory. Unlike dlopen and dlsym, this runs no constructor, and leaves
 * the program's dlerror() alone. */
#pragma once
#include "modules.h"

struct symbols {
    struct module module;
    const ElfW(Sym) *table;
    const char *names;
    const uint32_t *gnu_hash, *sysv_hash;
    const ElfW(Rela) *data_relocations, *call_relocations;
    size_t name_bytes, data_relocation_count, call_relocation_count, relative_count;
};

struct symbol_name {
    const char *text;
    uint32_t gnu_hash, sysv_hash;
};

struct symbols symbols_of(const struct module *module);
struct symbol_name symbol_name(const char *text);

/* NULL unless the module itself defines a plain function of that name. */
const ElfW(Sym) *symbols_find_function(const struct symbols *, const struct symbol_name *);

static inline void *symbol_address(const struct symbols *symbols, const ElfW(Sym) *symbol)
{
    return (void *)(symbols->module.base + symbol->st_value);
}

bool symbols_define_any(const struct symbols *, bool (*is_sought)(const char *name));

/* Whether that text is part of any name that the module defines or refers to. */
bool symbols_mention(const struct symbols *, const char *text);

/* Calls `visit` with each place in which the loader has put, or will put, the address of a symbol. */
typedef void reference_visitor(const struct module *, const char *name, void *place, void *data);
void symbols_each_reference(const struct symbols *, reference_visitor *visit, void *data);
