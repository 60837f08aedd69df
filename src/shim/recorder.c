#include "recorder.h"

#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lock.h"

#define READING_INTERVAL (10 * MILLISECOND)
#define URGENT_LOSS (2 * MILLISECOND)

void recorder_start(struct recorder *recorder)
{
    int64_t now_ns = clock_synchronise(&recorder->clock);
    meter_start(&recorder->meter, now_ns);
    prober_start(&recorder->prober, now_ns);
    batch_restart(&recorder->batch, now_ns);
    recorder->batch.tid = syscall(SYS_gettid);
    recorder->batch.cpu = sched_getcpu();
    recorder->previous_id = recorder->polls_start_ns = 0;
    recorder->flush_due_ns = next_multiple(now_ns, FLUSH_INTERVAL);
    recorder->reading_due_ns = 0; /* the first call has no computation before it, so it must take the slow path */
}

void recorder_hurry(struct recorder *recorder, bool flush)
{
    recorder->reading_due_ns = 0;
    if (flush)
        recorder->flush_due_ns = 0;
}

void recorder_find_context(struct recorder *recorder, struct site *site, struct recent_context *recent, enum kind kind,
                           uint64_t detail)
{
    uint64_t id = hash_mix(site->id + kind, detail);
    struct context context = {id + !id, site->offset, site->row, site->module, kind, kind == COMPUTATION ? 0 : detail};
    recent->id = context.id;
    recent->index = batch_context_row(&recorder->batch, &context);
}

/* A synchronisation can set the clock back a little. */
static int64_t synchronised_now(struct recorder *recorder, int64_t earliest_ns)
{
    int64_t now_ns = clock_synchronise(&recorder->clock);
    return now_ns > earliest_ns ? now_ns : earliest_ns;
}

static bool flush_is_due(const struct recorder *recorder, int64_t now_ns)
{
    return now_ns >= recorder->flush_due_ns || batch_is_full(&recorder->batch);
}

static void schedule_reading(struct recorder *recorder, int64_t now_ns)
{
    int64_t due_ns = now_ns + READING_INTERVAL;
    due_ns = due_ns < recorder->prober.due_ns ? due_ns : recorder->prober.due_ns;
    recorder->reading_due_ns = due_ns < recorder->flush_due_ns ? due_ns : recorder->flush_due_ns;
}

static void send_batch(struct recorder *recorder)
{
    bool locked = lock_if_watched();
    if (locked)
        batch_send(&recorder->batch, &recorder->sites, GOES_ON);
    if (locked && transport_is_asked_to_look())
        probes_look_closer(recorder->batch.end_ns);
    batch_restart(&recorder->batch, recorder->batch.end_ns);
    if (locked)
        unlock();
}

static void send_backlog(void)
{
    if (lock_if_watched()) {
        transport_send(0);
        unlock();
    }
}

/* Every flush has a reading, so no span reaches back into another batch, which may have been dropped. */
static void report(struct recorder *recorder, struct reading reading, bool flush, int64_t now_ns)
{
    batch_add_reading(&recorder->batch, reading);
    recorder->polls_start_ns = 0;
    if (flush) {
        send_batch(recorder);
        counters_give_way(&recorder->meter.counters);
        recorder->flush_due_ns = next_multiple(now_ns, FLUSH_INTERVAL);
    } else if (transport_has_backlog()) {
        send_backlog();
    }
    /* News of a preemption is urgent. All else can wait, and half as many batches cost the daemon half as much. */
    bool urgent = reading.involuntary_switches && reading.off_cpu_seconds.bits > f32_seconds(URGENT_LOSS).bits;
    if (urgent && recorder->flush_due_ns > now_ns)
        recorder->flush_due_ns = next_multiple(now_ns, URGENT_FLUSH_INTERVAL);
    schedule_reading(recorder, now_ns);
}

/* Its time goes to the call's event, so that the job's computation is timed without it. */
static void probe(struct recorder *recorder)
{
    const struct rusage *usage = &recorder->meter.usage;
    struct probe probe;
    if (prober_run(&recorder->prober, &recorder->clock, usage->ru_nvcsw + usage->ru_nivcsw, &probe))
        batch_add_probe(&recorder->batch, probe);
}

struct visit recorder_enter_slowly(struct recorder *recorder, const struct binding *binding, const void *caller,
                                   const void *frame)
{
    int error = errno;
    struct batch *batch = &recorder->batch;
    int64_t now_ns = synchronised_now(recorder, batch->end_ns);
    bool flush = flush_is_due(recorder, now_ns);
    bool read = recorder->previous_id && (flush || reading_is_due(recorder, now_ns));
    struct reading reading = {0};
    if (read) /* before any unwinding, whose CPU time would blur it */
        reading = meter_read(&recorder->meter, now_ns, flush);

    struct site *site = sites_find(&recorder->sites, binding, caller, frame);
    site->row = batch_call_row(batch, binding->signature.call);
    site->position = beacon_position(site->offset, binding->signature.call, site->module);
    recorder->whereabouts->position = site->position | INSIDE_MPI;
    if (recorder->previous_id)
        add_event(recorder, site, COMPUTATION, recorder->previous_id, now_ns);
    else
        schedule_reading(recorder, now_ns);
    if (read && now_ns >= recorder->prober.due_ns)
        probe(recorder);
    if (read)
        report(recorder, reading, flush, now_ns);
    batch->totals[site->row].count++;

    int64_t start_ns = clock_now(&recorder->clock); /* the profile leaves out the time that this took */
    errno = error;
    return (struct visit){site, start_ns > now_ns ? start_ns : now_ns, false};
}

void recorder_leave_slowly(struct recorder *recorder, struct visit visit, uint64_t bytes, bool fruitless)
{
    int error = errno;
    int64_t now_ns = synchronised_now(recorder, visit.start_ns);
    bool flush = flush_is_due(recorder, now_ns);
    struct reading reading = meter_read(&recorder->meter, now_ns, flush);
    end_call(recorder, visit, bytes, fruitless, now_ns);
    report(recorder, reading, flush, now_ns);
    errno = error;
}
