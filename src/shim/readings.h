/* What the kernel and PAPI have counted for the calling thread. */
#pragma once
#include <sys/resource.h>

#include "counters.h"

/* A row of the wire format. */
struct reading {
    uint32_t event;
    f32 span_seconds, off_cpu_seconds;
    uint32_t voluntary_switches, involuntary_switches, minor_faults, major_faults;
    int32_t cpu;
    f32 counters[MAX_COUNTERS];
};

struct meter {
    int64_t read_ns;
    int64_t anchor_ns, anchor_cpu_ns; /* when the CPU clock was last read, and what it said */
    struct rusage usage;
    struct counters counters;
};

void meter_start(struct meter *meter, int64_t now_ns);

/* `now_ns` is a stamp that was just taken. `anchor` reads the CPU clock even if the thread kept its core. */
struct reading meter_read(struct meter *meter, int64_t now_ns, bool anchor);
