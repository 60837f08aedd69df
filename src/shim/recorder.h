/* Turns one thread's calls into events: a stamp at each end of a call, and now and then a reading or a flush.
 * What every call does is inline here. The rest is in recorder.c, and leaves errno as it was. */
#pragma once
#include "batch.h"
#include "beacon.h"
#include "clock.h"

#define LONG_EVENT (250 * MICROSECOND)
#define LONGEST_FOLDED_GAP (2 * MICROSECOND)
#define FLUSH_INTERVAL (200 * MILLISECOND)
#define URGENT_FLUSH_INTERVAL (100 * MILLISECOND)

/* The call in progress. */
struct visit {
    struct site *site;
    int64_t start_ns;
    bool may_fold; /* the computation before it has no event yet */
};

struct recorder {
    struct clock clock;
    uint64_t previous_id;   /* of the call before; 0 before the thread's first */
    int64_t polls_start_ns; /* of the run of polls that is the latest event; 0 if none is open */
    int64_t reading_due_ns, flush_due_ns;
    struct whereabouts *whereabouts;
    bool in_use, keeps_traffic;
    struct meter meter;
    struct batch batch;
    struct sites sites;
    struct prober prober;
};

/* For the calling thread. The recorder is all zero, or was left by a thread that ended. */
void recorder_start(struct recorder *recorder);

/* Has the next call boundary take a reading and, if `flush`, send the batch. */
void recorder_hurry(struct recorder *recorder, bool flush);

struct visit recorder_enter_slowly(struct recorder *, const struct binding *, const void *caller, const void *frame);
void recorder_leave_slowly(struct recorder *, struct visit, uint64_t bytes, bool fruitless);
void recorder_find_context(struct recorder *, struct site *, struct recent_context *, enum kind, uint64_t detail);

static inline int64_t next_multiple(int64_t now_ns, int64_t interval_ns)
{
    return (now_ns / interval_ns + 1) * interval_ns;
}

/* Unsigned, so that a clock which has stepped back is synchronised too. */
ALWAYS_INLINE bool reading_is_due(const struct recorder *recorder, int64_t now_ns)
{
    return UNLIKELY((uint64_t)(now_ns - recorder->batch.end_ns) >= LONG_EVENT) ||
           UNLIKELY(now_ns >= recorder->reading_due_ns);
}

/* `detail` is a call's size class, and for computation the id of the call before. Returns the context's id. */
ALWAYS_INLINE uint64_t add_event(struct recorder *recorder, struct site *site, enum kind kind, uint64_t detail,
                                 int64_t end_ns)
{
    struct recent_context *recent = kind == COMPUTATION ? &site->computation : &site->call;
    uint64_t key = recorder->batch.generation + (kind << 8) + detail;
    if (UNLIKELY(recent->key != key)) {
        recent->key = key;
        recorder_find_context(recorder, site, recent, kind, detail);
    }
    recorder->polls_start_ns = kind == POLLS ? recorder->batch.end_ns : 0;
    batch_add_event(&recorder->batch, recent->index, end_ns);
    return recent->id;
}

ALWAYS_INLINE void end_call(struct recorder *recorder, struct visit visit, uint64_t bytes, bool fruitless,
                            int64_t now_ns)
{
    struct batch *batch = &recorder->batch;
    struct total *total = &batch->totals[visit.site->row];
    total->nanoseconds += now_ns - visit.start_ns;
    total->bytes += bytes;
    struct whereabouts *whereabouts = recorder->whereabouts;
    whereabouts->position = visit.site->position;
    *(fruitless ? &whereabouts->polled_ns : &whereabouts->moved_ns) = now_ns;
    if (visit.may_fold && fruitless) {
        batch->events[batch->event_count - 1].seconds = f32_seconds(now_ns - recorder->polls_start_ns);
        batch->end_ns = now_ns;
        batch->folded += 2;
        return;
    }
    if (visit.may_fold)
        add_event(recorder, visit.site, COMPUTATION, recorder->previous_id, visit.start_ns);
    int size_class = bytes ? 1 + top_bit(bytes) / 2 : 0;
    recorder->previous_id = add_event(recorder, visit.site, fruitless ? POLLS : SINGLE_CALL, size_class, now_ns);
}

ALWAYS_INLINE struct visit recorder_enter(struct recorder *recorder, const struct binding *binding, const void *caller,
                                          const void *frame, bool polls)
{
    struct batch *batch = &recorder->batch;
    int64_t now_ns = clock_now(&recorder->clock); /* first, so that the look-up runs beside it */
    uint64_t key = site_key(binding, caller, frame);
    struct site **slot;
    struct site *site = sites_look_up(&recorder->sites, &key, &slot);
    if (UNLIKELY(!site) || UNLIKELY(reading_is_due(recorder, now_ns)) || UNLIKELY(batch_is_full(batch)))
        return recorder_enter_slowly(recorder, binding, caller, frame);

    batch->totals[site->row].count++; /* now, since the call may never return */
    recorder->whereabouts->position = site->position | INSIDE_MPI;
    bool may_fold = polls && recorder->polls_start_ns && now_ns - batch->end_ns <= LONGEST_FOLDED_GAP;
    if (!may_fold)
        add_event(recorder, site, COMPUTATION, recorder->previous_id, now_ns);
    return (struct visit){site, now_ns, may_fold};
}

ALWAYS_INLINE void recorder_leave(struct recorder *recorder, struct visit visit, uint64_t bytes, bool fruitless)
{
    int64_t now_ns = clock_now(&recorder->clock);
    if (reading_is_due(recorder, now_ns) || UNLIKELY(now_ns < visit.start_ns))
        recorder_leave_slowly(recorder, visit, bytes, fruitless);
    else
        end_call(recorder, visit, bytes, fruitless, now_ns);
}
