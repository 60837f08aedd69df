/* Linux's generic events, for the calling thread. They need no PAPI, and so serve on a CPU that it does not know. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { MAX_COUNTERS = 4 };

/* Events that run together. All zero means none. */
struct kernel_counters {
    int count, descriptor[MAX_COUNTERS];
    uint64_t id[MAX_COUNTERS];
    uint64_t paused_ns; /* while others had the hardware */
};

/* False if the name, which is PAPI's, is of no generic event, or if the kernel refuses it. */
bool kernel_counters_add(struct kernel_counters *group, const char *name);

/* Once all are added, since one that joins a running group may not count until the next context switch. */
void kernel_counters_start(struct kernel_counters *group);

/* The totals, in the order of adding. False if they missed anything since the last call. */
bool kernel_counters_read(struct kernel_counters *group, long long totals[MAX_COUNTERS]);

void kernel_counters_close(struct kernel_counters *group);
