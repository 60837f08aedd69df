/* Faults that slow a rank from another core. */
#ifndef RANKWATCH_NEIGHBOURS_H
#define RANKWATCH_NEIGHBOURS_H

#include "request.h"

#include <stdbool.h>

const struct neighbour *find_neighbour(const char *name);

/* Runs on the calling thread, and ends early if `connection` is closed. Returns 0, or -1 with errno set. */
int run_neighbour(const struct neighbour *neighbour, const struct request *request, int connection);

/* Sleeps until then. Returns false as soon as `connection`, which may be -1, is closed. */
bool stays_open(int connection, double until);

#endif
