#define _GNU_SOURCE
#include "neighbours.h"

#include <linux/membarrier.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STREAM_BYTES = 512 << 20, STEP_BYTES = 256 << 10, LINE_BYTES = 64 };

struct neighbour {
    const char *name;
    int (*step)(volatile char *area, size_t number); /* takes a small part of a period */
    size_t bytes;
};

/* One write to each line moves as much memory as a copy would, with fewer instructions. */
static int stream(volatile char *area, size_t number)
{
    area += number * STEP_BYTES % STREAM_BYTES;
    for (size_t i = 0; i < STEP_BYTES; i += LINE_BYTES)
        area[i] = 1;
    return 0;
}

/* This and the next interrupt the cores that run a thread of the same process. */
static int order_memory(volatile char *area, size_t number)
{
    (void)area;
    int command = number ? MEMBARRIER_CMD_PRIVATE_EXPEDITED : MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED;
    return (int)syscall(SYS_membarrier, command, 0, 0);
}

/* Unlike munmap, mprotect needs no page fault to bring the page back, which would look like paging. */
static int shoot_down(volatile char *area, size_t number)
{
    (void)number;
    *area = 1;
    return mprotect((void *)area, 1, PROT_READ) || mprotect((void *)area, 1, PROT_READ | PROT_WRITE) ? -1 : 0;
}

static const struct neighbour neighbours[] = {
    {"stream", stream, STREAM_BYTES},
    {"membarrier", order_memory, 1},
    {"shootdown", shoot_down, 1},
};

const struct neighbour *find_neighbour(const char *name)
{
    for (size_t i = 0; i < sizeof neighbours / sizeof *neighbours; i++)
        if (strcmp(name, neighbours[i].name) == 0)
            return &neighbours[i];
    return NULL;
}

bool stays_open(int connection, double until)
{
    struct timespec wait = as_timespec(fmin(fmax(until - now(), 0), 1e9));
    return ppoll(&(struct pollfd){.fd = connection, .events = POLLRDHUP}, 1, &wait, NULL) <= 0;
}

int run_neighbour(const struct neighbour *neighbour, const struct request *request, int connection)
{
    char *area = mmap(NULL, neighbour->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return -1;
    madvise(area, neighbour->bytes, MADV_HUGEPAGE); /* or the stream would spend its first second on page faults */
    int failed = 0;
    size_t number = 0;
    double begin, until = request->start + request->seconds;
    do {
        begin = period_start(request, now());
        while (!failed && now() < fmin(begin + request->share * request->period, until))
            failed = neighbour->step(area, number++);
    } while (!failed && stays_open(connection, fmin(begin + request->period, until)) && now() < until);
    munmap(area, neighbour->bytes);
    return failed;
}
