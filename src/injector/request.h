/* A fault that slows a rank and leaves it its core. */
#ifndef RANKWATCH_REQUEST_H
#define RANKWATCH_REQUEST_H

#include <time.h>

struct request {
    char name[32];
    double seconds;
    int cpu;       /* where the fault runs */
    double share;  /* of the time, for which it is at work */
    double period; /* in seconds */
    double start;
};

static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline struct timespec as_timespec(double seconds)
{
    long long nanoseconds = (long long)(seconds * 1e9 + 0.5);
    return (struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000};
}

/* The start of the period that holds this moment. */
static inline double period_start(const struct request *request, double moment)
{
    return request->start + (double)(long)((moment - request->start) / request->period) * request->period;
}

#endif
