/* Tiny pieces of fixed work, timed on the rank's own thread. They take the same time whatever the job computes, so
 * they tell a sick core from a busy rank. They use integer registers only, and 4 KiB of memory. */
#pragma once
#include <stdbool.h>

#include "clock.h"

enum { PROBE_LINES = 32, PROBE_STRIDE = 128 };

/* A row of the wire format, in nanoseconds. A piece of work that this processor has no code for takes 0. */
struct probe {
    uint16_t clock, units, stores, cache, memory;
    uint16_t gaps;
    uint32_t spin, gap_time, cost;
};

struct prober {
    int64_t due_ns, probed_ns;
    int64_t owed_spin_ns; /* to a closer look */
    uint64_t random;
    _Alignas(PROBE_STRIDE) uint8_t lines[PROBE_LINES][PROBE_STRIDE];
};

/* Reads RANKWATCH_PROBES. */
void probes_prepare(void);

void prober_start(struct prober *prober, int64_t now_ns);

/* Has every thread spin for longer, for a moment. */
void probes_look_closer(int64_t now_ns);

/* Sets `due_ns` anew. Returns false if the thread lost its core meanwhile, which spoils the probe.
 * `switches` is its count of context switches so far. */
bool prober_run(struct prober *prober, const struct clock *clock, long switches, struct probe *probe);
