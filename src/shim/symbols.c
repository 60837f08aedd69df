#include "symbols.h"

#include <string.h>

static const ElfW(Dyn) *dynamic_section(const struct module *module)
{
    for (int i = 0; i < module->segment_count; i++)
        if (module->segments[i].p_type == PT_DYNAMIC)
            return (const ElfW(Dyn) *)(module->base + module->segments[i].p_vaddr);
    return NULL;
}

struct symbols symbols_of(const struct module *module)
{
    struct symbols symbols = {.module = *module};
    for (const ElfW(Dyn) *entry = dynamic_section(module); entry && entry->d_tag != DT_NULL; entry++) {
        uintptr_t value = entry->d_un.d_val;
        /* glibc adds the base to these addresses only where the section is writable. */
        const void *address = (const void *)(module_holds(module, value) ? value : module->base + value);
        switch (entry->d_tag) {
        case DT_SYMTAB: symbols.table = address; break;
        case DT_STRTAB: symbols.names = address; break;
        case DT_STRSZ: symbols.name_bytes = value; break;
        case DT_GNU_HASH: symbols.gnu_hash = address; break;
        case DT_HASH: symbols.sysv_hash = address; break;
        case DT_RELA: symbols.data_relocations = address; break;
        case DT_RELASZ: symbols.data_relocation_count = value / sizeof(ElfW(Rela)); break;
        case DT_RELACOUNT: symbols.relative_count = value; break;
        case DT_JMPREL: symbols.call_relocations = address; break;
        case DT_PLTRELSZ: symbols.call_relocation_count = value / sizeof(ElfW(Rela)); break;
        }
    }
    return symbols.table && symbols.names ? symbols : (struct symbols){.module = *module};
}

struct symbol_name symbol_name(const char *text)
{
    struct symbol_name name = {text, .gnu_hash = 5381};
    for (; *text; text++) {
        name.gnu_hash = 33 * name.gnu_hash + (unsigned char)*text;
        name.sysv_hash = (name.sysv_hash << 4) + (unsigned char)*text;
        name.sysv_hash = (name.sysv_hash ^ (name.sysv_hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    return name;
}

static bool is_function_named(const struct symbols *symbols, uint32_t index, const char *name)
{
    const ElfW(Sym) *symbol = &symbols->table[index];
    return symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
           strcmp(symbols->names + symbol->st_name, name) == 0;
}

static uint32_t find_by_gnu_hash(const struct symbols *symbols, const struct symbol_name *name)
{
    uint32_t bucket_count = symbols->gnu_hash[0], first_hashed = symbols->gnu_hash[1], filter_words = symbols->gnu_hash[2];
    const uint32_t *buckets = symbols->gnu_hash + 4 + 2 * filter_words, *hashes = buckets + bucket_count;
    for (uint32_t index = bucket_count ? buckets[name->gnu_hash % bucket_count] : 0; index; index++) {
        uint32_t hash = hashes[index - first_hashed]; /* its lowest bit marks the end of the chain */
        if ((hash | 1) == (name->gnu_hash | 1) && is_function_named(symbols, index, name->text))
            return index;
        if (hash & 1)
            break;
    }
    return STN_UNDEF;
}

static uint32_t find_by_sysv_hash(const struct symbols *symbols, const struct symbol_name *name)
{
    uint32_t bucket_count = symbols->sysv_hash[0];
    const uint32_t *buckets = symbols->sysv_hash + 2, *chains = buckets + bucket_count;
    uint32_t index = bucket_count ? buckets[name->sysv_hash % bucket_count] : STN_UNDEF;
    while (index != STN_UNDEF && !is_function_named(symbols, index, name->text))
        index = chains[index];
    return index;
}

const ElfW(Sym) *symbols_find_function(const struct symbols *symbols, const struct symbol_name *name)
{
    uint32_t index = symbols->gnu_hash    ? find_by_gnu_hash(symbols, name)
                     : symbols->sysv_hash ? find_by_sysv_hash(symbols, name)
                                          : STN_UNDEF;
    return index == STN_UNDEF ? NULL : &symbols->table[index];
}

/* Only the hash table tells how long the symbol table is. */
static uint32_t symbol_count(const struct symbols *symbols)
{
    if (!symbols->gnu_hash)
        return symbols->sysv_hash ? symbols->sysv_hash[1] : 0;
    uint32_t bucket_count = symbols->gnu_hash[0], first_hashed = symbols->gnu_hash[1], filter_words = symbols->gnu_hash[2];
    const uint32_t *buckets = symbols->gnu_hash + 4 + 2 * filter_words, *hashes = buckets + bucket_count;
    uint32_t last = 0;
    for (uint32_t bucket = 0; bucket < bucket_count; bucket++)
        last = buckets[bucket] > last ? buckets[bucket] : last;
    while (last && !(hashes[last - first_hashed] & 1))
        last++;
    return last + 1;
}

bool symbols_define_any(const struct symbols *symbols, bool (*is_sought)(const char *name))
{
    for (uint32_t index = symbol_count(symbols); index-- > 1;)
        if (symbols->table[index].st_shndx != SHN_UNDEF && is_sought(symbols->names + symbols->table[index].st_name))
            return true;
    return false;
}

bool symbols_mention(const struct symbols *symbols, const char *text)
{
    return symbols->names && memmem(symbols->names, symbols->name_bytes, text, strlen(text));
}

static void visit_relocations(const struct symbols *symbols, const ElfW(Rela) *relocations, size_t first, size_t count,
                              reference_visitor *visit, void *data)
{
    for (size_t i = first; relocations && i < count; i++) {
        uint32_t index = ELF64_R_SYM(relocations[i].r_info);
        if (index != STN_UNDEF)
            visit(&symbols->module, symbols->names + symbols->table[index].st_name,
                  (void *)(symbols->module.base + relocations[i].r_offset), data);
    }
}

void symbols_each_reference(const struct symbols *symbols, reference_visitor *visit, void *data)
{
    /* The relative relocations come first and name no symbol. A large library has millions. */
    visit_relocations(symbols, symbols->data_relocations, symbols->relative_count, symbols->data_relocation_count, visit, data);
    visit_relocations(symbols, symbols->call_relocations, 0, symbols->call_relocation_count, visit, data);
}
