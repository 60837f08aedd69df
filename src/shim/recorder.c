#include "recorder.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hash.h"
#include "rank.h"

#define LONG_EVENT (250 * MICROSECOND)
#define READING_PERIOD (10 * MILLISECOND)
#define LONGEST_FOLDED_GAP (2 * MICROSECOND)

static void schedule_reading(struct recorder *recorder, int64_t now_ns)
{
    int64_t due_ns = now_ns + READING_PERIOD;
    recorder->reading_due_ns = due_ns < recorder->flush_due_ns ? due_ns : recorder->flush_due_ns;
}

void recorder_start(struct recorder *recorder)
{
    int64_t now_ns = clock_synchronise(&recorder->clock);
    meter_start(&recorder->meter, now_ns);
    batch_restart(&recorder->batch, now_ns);
    recorder->batch.tid = syscall(SYS_gettid);
    recorder->batch.cpu = sched_getcpu();
    recorder->previous_id = recorder->polls_start_ns = 0;
    recorder->flush_due_ns = next_flush_ns(now_ns);
    schedule_reading(recorder, now_ns);
}

void recorder_hurry(struct recorder *recorder, bool flush)
{
    recorder->reading_due_ns = 0;
    if (flush)
        recorder->flush_due_ns = 0;
}

/* A synchronisation can set the clock back by a few nanoseconds. */
static inline int64_t not_before(int64_t now_ns, int64_t earliest_ns)
{
    return now_ns > earliest_ns ? now_ns : earliest_ns;
}

static inline bool reading_is_due(const struct recorder *recorder, int64_t now_ns)
{
    return now_ns - recorder->batch.end_ns >= LONG_EVENT || now_ns >= recorder->reading_due_ns ||
           recorder->batch.room < 0;
}

struct checkpoint {
    int64_t now_ns;
    bool flush;
    struct reading reading;
};

/* Comes before the event is added, so that the shim's own work does not blur the reading. */
static void measure(struct recorder *recorder, struct checkpoint *point, int64_t earliest_ns)
{
    point->now_ns = not_before(clock_synchronise(&recorder->clock), earliest_ns);
    point->flush = point->now_ns >= recorder->flush_due_ns || recorder->batch.room < (int)sizeof point->reading;
    point->reading = meter_read(&recorder->meter, point->now_ns, point->flush);
}

/* Every flush has a reading, so no span reaches back into another batch, which may have been dropped. */
static void report(struct recorder *recorder, const struct checkpoint *point)
{
    batch_add_reading(&recorder->batch, point->reading);
    recorder->polls_start_ns = 0;
    if (point->flush) {
        rank_flush(recorder);
        counters_give_way(&recorder->meter.counters);
        recorder->flush_due_ns = next_flush_ns(point->now_ns);
    } else if (transport_has_backlog()) {
        rank_send_backlog();
    }
    schedule_reading(recorder, point->now_ns);
}

static inline uint64_t add_event(struct recorder *recorder, enum kind kind, uint64_t detail, int size_class,
                                 int64_t end_ns)
{
    const struct visit *visit = &recorder->visit;
    uint64_t id = hash_mix(visit->site.id + kind, detail);
    id += !id;
    struct context context = {id, visit->site.offset, visit->row, visit->site.module, kind, size_class};
    batch_add_event(&recorder->batch, context, end_ns);
    return id;
}

static inline void add_computation(struct recorder *recorder, int64_t end_ns)
{
    add_event(recorder, COMPUTATION, recorder->previous_id, 0, end_ns);
    recorder->polls_start_ns = 0;
}

void recorder_enter(struct recorder *recorder, const struct binding *binding, const void *caller, const void *frame)
{
    struct batch *batch = &recorder->batch;
    struct visit *visit = &recorder->visit;
    int64_t now_ns = not_before(clock_now(&recorder->clock), batch->end_ns);
    bool due = recorder->previous_id && reading_is_due(recorder, now_ns);
    struct checkpoint point;
    if (due) {
        measure(recorder, &point, batch->end_ns);
        now_ns = point.now_ns;
    }

    visit->site = sites_find(&recorder->sites, caller, frame);
    visit->site.id ^= binding->name_hash;
    visit->row = batch_call_row(batch, binding->signature.call);
    visit->start_ns = now_ns;
    visit->may_fold = recorder->polls_start_ns && binding->signature.flag >= 0 && !due &&
                      now_ns - batch->end_ns <= LONGEST_FOLDED_GAP;
    if (recorder->previous_id && !visit->may_fold)
        add_computation(recorder, now_ns);
    if (due) {
        report(recorder, &point);
        visit->start_ns = not_before(clock_now(&recorder->clock), now_ns); /* the profile leaves out our own time */
    }
    batch->totals[visit->row].count++; /* now, since the call may never return */
}

static inline int size_class_of(uint64_t bytes)
{
    return bytes ? 1 + (63 - __builtin_clzll(bytes)) / 2 : 0;
}

void recorder_leave(struct recorder *recorder, uint64_t bytes, bool fruitless)
{
    struct batch *batch = &recorder->batch;
    const struct visit *visit = &recorder->visit;
    int64_t now_ns = not_before(clock_now(&recorder->clock), visit->start_ns);
    bool due = reading_is_due(recorder, now_ns);
    struct checkpoint point;
    if (due) {
        measure(recorder, &point, visit->start_ns);
        now_ns = point.now_ns;
    }

    batch->totals[visit->row].nanoseconds += now_ns - visit->start_ns;
    batch->totals[visit->row].bytes += bytes;
    if (visit->may_fold && fruitless) {
        batch->events[batch->event_count - 1].seconds = (now_ns - recorder->polls_start_ns) * 1e-9;
        batch->end_ns = now_ns;
        batch->folded += 2;
    } else {
        if (visit->may_fold)
            add_computation(recorder, visit->start_ns);
        recorder->polls_start_ns = fruitless ? batch->end_ns : 0;
        int size_class = size_class_of(bytes);
        recorder->previous_id = add_event(recorder, fruitless ? POLLS : SINGLE_CALL, size_class, size_class, now_ns);
    }
    if (due)
        report(recorder, &point);
}
