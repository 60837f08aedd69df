/* Who this rank is, and which run it belongs to. */
#pragma once
#include <stdint.h>

enum { NAME_SIZE = 129 };

struct identity {
    char run[NAME_SIZE], job_id[NAME_SIZE], step[NAME_SIZE], account[NAME_SIZE], program[NAME_SIZE];
    char path[4096]; /* of the program; empty if unknown */
    int launcher, pid, rank, size;
    int64_t init_ns;
};

extern struct identity identity;

/* All but the rank, the size and the time. It must precede MPI_Init, which in a singleton sets rank variables. */
void identity_discover(void);
