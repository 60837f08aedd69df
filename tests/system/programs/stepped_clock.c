/* Preloaded, it moves the wall clock by the seconds in the file CLOCK_STEP, and leaves the other clocks alone. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t id, struct timespec *time)
{
    long step = 0, result = syscall(SYS_clock_gettime, id, time);
    FILE *file = id == CLOCK_REALTIME ? fopen(getenv("CLOCK_STEP"), "r") : NULL;
    if (file && fscanf(file, "%ld", &step) == 1)
        time->tv_sec += step;
    if (file)
        fclose(file);
    return (int)result;
}
