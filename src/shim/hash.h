/* The hashes behind context ids. Trained models hold such ids, so changing either function orphans them. */
#pragma once
#include <stdint.h>

static inline uint64_t hash_mix(uint64_t hash, uint64_t value)
{
    hash = ((hash << 23 | hash >> 41) ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    while (*text)
        hash = hash_mix(hash, (unsigned char)*text++);
    return hash;
}
