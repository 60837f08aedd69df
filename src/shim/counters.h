/* The calling thread's counters: the kernel's own by default, and otherwise PAPI's where it can count. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "floats.h"
#include "kernel_counters.h"

enum { COUNTER_NAME_SIZE = 129 };

/* One thread's. All zero means that none is running. */
struct counters {
    int set, running;
    int column[MAX_COUNTERS]; /* which name each running counter has */
    long long before[MAX_COUNTERS];
    bool primed;
    struct kernel_counters kernel; /* if it has any, PAPI has none */
};

extern char counter_names[MAX_COUNTERS][COUNTER_NAME_SIZE];
extern int counter_count; /* 0 if none is wanted */

/* Reads RANKWATCH_COUNTERS, and loads PAPI if it asks for any. */
void counters_prepare(void);

void counters_start(struct counters *counters);
void counters_stop(struct counters *counters);

/* The counts since the last reading, in the order of `counter_names`; NaN for what is missing or absurd. */
void counters_read(struct counters *counters, int64_t span_ns, f32 values[MAX_COUNTERS]);

/* Stops if the program has loaded PAPI since, because the hardware has few counters. */
void counters_give_way(struct counters *counters);
