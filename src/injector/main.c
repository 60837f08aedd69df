/* Runs one fault where it was pinned, then prints its own record of it. `rankwatch inject` is the front end. */
#define _GNU_SOURCE
#include "faults.h"
#include "neighbours.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double unix_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    const struct fault *fault = argc == 4 ? find_fault(argv[1]) : NULL;
    const struct neighbour *neighbour = argc == 6 ? find_neighbour(argv[1]) : NULL;
    if (!fault && !neighbour) {
        fputs("usage: rankwatch-fault NAME TYPE SECONDS [SHARE PERIOD]\n", stderr);
        return 2;
    }
    struct request request = {.seconds = atof(argv[3]), .start = now()};
    if (neighbour) {
        request.share = atof(argv[4]);
        request.period = atof(argv[5]);
    }
    double start = unix_seconds();
    if (fault ? run_fault(fault, request.seconds) : run_neighbour(neighbour, &request, -1)) {
        fprintf(stderr, "rankwatch: the fault %s failed: %s\n", argv[1], strerror(errno));
        return 1;
    }
    printf("{\"name\": \"%s\", \"type\": \"%s\", \"cpu\": %d, \"pid\": %d, \"start\": %.3f, \"end\": %.3f}\n",
           argv[1], argv[2], sched_getcpu(), (int)getpid(), start, unix_seconds());
    return 0;
}
