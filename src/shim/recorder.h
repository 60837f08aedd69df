/* Turns one thread's calls into events: a stamp at each end of a call, and now and then a reading or a flush. */
#pragma once
#include "batch.h"
#include "binding.h"
#include "clock.h"

#define FLUSH_PERIOD (100 * MILLISECOND)

/* The call in progress. */
struct visit {
    struct site site; /* its id covers the call's name too */
    uint16_t row;
    int64_t start_ns;
    bool may_fold; /* the computation before it has no event yet */
};

struct recorder {
    bool in_use;
    struct clock clock;
    struct visit visit;
    uint64_t previous_id;   /* of the call before; 0 before the thread's first */
    int64_t polls_start_ns; /* of the run of polls that is the latest event; 0 if none is open */
    int64_t reading_due_ns, flush_due_ns;
    struct meter meter;
    struct batch batch;
    struct sites sites;
};

/* For the calling thread. The recorder is all zero, or was left by a thread that ended. */
void recorder_start(struct recorder *recorder);

void recorder_enter(struct recorder *recorder, const struct binding *binding, const void *caller, const void *frame);
void recorder_leave(struct recorder *recorder, uint64_t bytes, bool fruitless);

/* Has the next call boundary take a reading and, if `flush`, send the batch. */
void recorder_hurry(struct recorder *recorder, bool flush);

static inline int64_t next_flush_ns(int64_t now_ns)
{
    return (now_ns / FLUSH_PERIOD + 1) * FLUSH_PERIOD;
}
