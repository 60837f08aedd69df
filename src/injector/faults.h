/* The twelve faults of Table I in "Automatic Fault Characterization via Abnormality-Enhanced Classification". */
#ifndef RANKWATCH_FAULTS_H
#define RANKWATCH_FAULTS_H

#include <stddef.h>

struct fault {
    const char *name;
    int (*work)(const struct fault *fault, double until);
    size_t bytes;
    int messages;
};

const struct fault *find_fault(const char *name);

/* Runs on the calling thread and frees what it took. Returns 0, or -1 with errno set. */
int run_fault(const struct fault *fault, double seconds);

#endif
