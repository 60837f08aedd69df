/* One thread's tables, as docs/formats.md describes them, and their encoding.
 *
 * The owner appends without a lock, and publishes each count after its row. It empties the tables only under the
 * rank's lock, so the thread that ends the process can send them while it holds that. */
#pragma once
#include "calls.h"
#include "readings.h"
#include "sites.h"
#include "transport.h"

enum kind { COMPUTATION, SINGLE_CALL, POLLS };
enum ending { GOES_ON, THREAD_ENDS, RANK_FINALIZED };
enum { MAX_CONTEXTS = 1024, CONTEXT_SLOTS = 2 * MAX_CONTEXTS };

struct total {
    uint64_t count, nanoseconds, bytes;
};

struct context {
    uint64_t id, offset;
    uint16_t call, module, kind, size_class;
};

struct event {
    uint32_t context;
    float seconds;
};

struct batch {
    int room; /* bytes left for rows; below zero when it is time to send */
    uint32_t event_count, context_count, reading_count, folded;
    int64_t start_ns, end_ns;

    int slot, tid, cpu;
    uint64_t sequence, dropped;
    uint32_t call_count;
    uint16_t row_of_call[CALL_COUNT]; /* 1 + an index into `calls` and `totals` */
    uint16_t calls[CALL_COUNT];
    struct total totals[CALL_COUNT];

    uint16_t context_slots[CONTEXT_SLOTS]; /* 1 + an index into `contexts` */
    struct context contexts[MAX_CONTEXTS];
    struct event events[MAX_MESSAGE_BYTES / sizeof(struct event)];
    struct reading readings[MAX_MESSAGE_BYTES / sizeof(struct reading)];
};

void batch_restart(struct batch *batch, int64_t start_ns);
void batch_add_call(struct batch *batch, enum call call);
void batch_add_context(struct batch *batch, uint16_t *slot, struct context context);

/* Attaches it to the latest event. */
void batch_add_reading(struct batch *batch, struct reading reading);

/* Queues the batch, or counts it as dropped. The caller holds the rank's lock. */
void batch_send(struct batch *batch, const struct sites *sites, enum ending ending);

static inline uint16_t batch_call_row(struct batch *batch, enum call call)
{
    if (!batch->row_of_call[call])
        batch_add_call(batch, call);
    return batch->row_of_call[call] - 1;
}

/* The event lasts from the end of the one before until `end_ns`. */
static inline void batch_add_event(struct batch *batch, struct context context, int64_t end_ns)
{
    uint64_t probe = context.id;
    uint16_t *slot;
    while (*(slot = &batch->context_slots[probe % CONTEXT_SLOTS]) && batch->contexts[*slot - 1].id != context.id)
        probe++;
    if (!*slot)
        batch_add_context(batch, slot, context);
    batch->events[batch->event_count] = (struct event){*slot - 1, (end_ns - batch->end_ns) * 1e-9};
    batch->end_ns = end_ns;
    batch->room -= sizeof(struct event);
    __atomic_store_n(&batch->event_count, batch->event_count + 1, __ATOMIC_RELEASE);
}
