/* Names the call stack of an MPI call. A stack is unwound once, and known again by its return addresses. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { STACK_DEPTH = 6, MAX_STACKS = 4096, STACK_SLOTS = 2 * MAX_STACKS, MAX_MODULES = 64, MODULE_NAME_SIZE = 64 };

struct site {
    uint64_t id, offset;
    uint16_t module;
};

struct stack {
    uint64_t key;
    struct site site;
    int caller_count;
    struct {
        const uintptr_t *place;
        uintptr_t address;
    } callers[STACK_DEPTH - 1];
};

/* One thread's. All zero is a valid start. */
struct sites {
    int stack_count, module_count;
    int64_t cleared_ns;
    char modules[MAX_MODULES][MODULE_NAME_SIZE];
    uint16_t slots[STACK_SLOTS]; /* 1 + an index into `stacks` */
    struct stack stacks[MAX_STACKS];
};

/* Loads the unwinder. Without one, a site is the return address alone. */
void sites_prepare(void);

/* `caller` is the wrapper's return address, and `frame` an address in the wrapper's frame. */
struct site sites_find(struct sites *sites, const void *caller, const void *frame);

/* True only if unwinding shows that the wrapper which had this caller and frame is no longer on the stack. */
bool frame_has_gone(const void *caller, const void *frame);
