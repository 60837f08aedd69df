#include "readings.h"

#include <sched.h>

#include "clock.h"

#define SLOWEST_UNDISTURBED_READ (50 * MICROSECOND)

void meter_start(struct meter *meter, int64_t now_ns)
{
    meter->read_ns = meter->anchor_ns = now_ns;
    getrusage(RUSAGE_THREAD, &meter->usage);
    meter->anchor_cpu_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

/* getrusage has CPU times too, but they lag by up to a tick. */
static int64_t off_cpu_since_anchor(struct meter *meter, int64_t now_ns)
{
    int64_t cpu_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    int64_t off_cpu_ns = (now_ns - meter->anchor_ns) - (cpu_ns - meter->anchor_cpu_ns);
    meter->anchor_ns = now_ns;
    meter->anchor_cpu_ns = cpu_ns;
    return off_cpu_ns;
}

struct reading meter_read(struct meter *meter, int64_t now_ns, bool anchor)
{
    const struct rusage *before = &meter->usage;
    struct rusage usage = *before;
    getrusage(RUSAGE_THREAD, &usage);
    bool switched = usage.ru_nvcsw != before->ru_nvcsw || usage.ru_nivcsw != before->ru_nivcsw;

    /* A preemption since the stamp belongs to the next span, whose reading must see a switch to look for it. */
    if (usage.ru_nivcsw > before->ru_nivcsw && monotonic_ns() - now_ns > SLOWEST_UNDISTURBED_READ)
        usage.ru_nivcsw--;

    int64_t span_ns = now_ns - meter->read_ns;
    int64_t off_cpu_ns = switched || anchor ? off_cpu_since_anchor(meter, now_ns) : 0;
    if (!switched || off_cpu_ns < 0)
        off_cpu_ns = 0;
    struct reading reading = {
        .span_seconds = f32_seconds(span_ns),
        .off_cpu_seconds = f32_seconds(off_cpu_ns < span_ns ? off_cpu_ns : span_ns),
        .voluntary_switches = usage.ru_nvcsw - before->ru_nvcsw,
        .involuntary_switches = usage.ru_nivcsw - before->ru_nivcsw,
        .minor_faults = usage.ru_minflt - before->ru_minflt,
        .major_faults = usage.ru_majflt - before->ru_majflt,
        .cpu = sched_getcpu(),
    };
    counters_read(&meter->counters, span_ns, reading.counters);
    meter->usage = usage;
    meter->read_ns = now_ns;
    return reading;
}
