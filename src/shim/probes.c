#include "probes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "hash.h"
#include "settings.h"

#define SHORTEST_INTERVAL (10 * MILLISECOND)
#define FIRST_PROBE_AFTER (10 * MILLISECOND)
#define INTERVAL_IN_COSTS 2500 /* so probes take 0.04% of the time, however slow they are on this processor */
#define LONGEST_COUNTED_COST (20 * MICROSECOND)
#define SPIN (2 * MICROSECOND)
#define SHORTEST_GAP MICROSECOND

/* Time that is taken in slices seldom hits so brief a probe. So the daemon can ask for longer spins. */
#define CLOSER_LOOK (250 * MILLISECOND)
#define CLOSER_SPIN MILLISECOND
#define CLOSER_SPIN_ONE_IN 50

static bool enabled;
static _Atomic int64_t closer_until_ns;

void probes_prepare(void)
{
    const char *value = getenv("RANKWATCH_PROBES");
    enabled = !value || !*value || switched_on("RANKWATCH_PROBES");
}

void prober_start(struct prober *prober, int64_t now_ns)
{
    prober->due_ns = enabled ? now_ns + FIRST_PROBE_AFTER : INT64_MAX;
    prober->random = prober->probed_ns = now_ns;
    memset(prober->lines, 0, sizeof prober->lines); /* or they would be the kernel's page of zeros, which all share */
}

void probes_look_closer(int64_t now_ns)
{
    closer_until_ns = now_ns + CLOSER_LOOK;
}

#ifdef __x86_64__

/* The work is written in assembly, so that no compiler or flag changes it: a node is compared with its earlier days. */
#define LOOP(body) ".p2align 6\n1: " body "\ndec %[turns]\njnz 1b"

/* Each multiplication waits for the one before. That follows the clock, and leaves room for a sibling thread. */
static void chain(uint8_t *lines, uint64_t turns)
{
    __asm__ volatile(LOOP(".rept 8\nimul %[a], %[a]\n.endr") : [turns] "+r"(turns), [a] "+r"(lines) : : "cc");
}

/* Independent additions fill the core's execution units, so they slow down when a sibling thread takes some. */
static void wide(uint8_t *lines, uint64_t turns)
{
    __asm__ volatile(LOOP(".rept 4\n.irp r, rax, rcx, rdx, rsi, r8, r9, r10, r11\nadd %[a], %%\\r\n.endr\n.endr")
                     : [turns] "+&r"(turns)
                     : [a] "r"(lines)
                     : "cc", "rax", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11");
}

/* Each load follows a store whose address comes late. It is quick only while loads may bypass stores. */
static void bypass(uint8_t *lines, uint64_t turns)
{
    __asm__ volatile(LOOP(".rept 4\nmovzbl (%[a]), %%eax\nimul %%eax, %%eax\nmovb $0, 32(%[a], %%rax)\n.endr")
                     : [turns] "+&r"(turns)
                     : [a] "r"(lines)
                     : "cc", "rax", "memory");
}

/* All at once, and in an order that no prefetcher follows. A busy memory system delays such a burst more than it
 * does one load. */
static void fetch(uint8_t *lines, uint64_t turns)
{
    for (uint64_t turn = 0; turn < turns; turn++)
        (void)*(volatile uint8_t *)&lines[turn * 13 % PROBE_LINES * PROBE_STRIDE];
}

static inline int64_t fenced_now(const struct clock *clock)
{
    __asm__ volatile("lfence" : : : "memory");
    int64_t now_ns = clock_now(clock);
    __asm__ volatile("lfence" : : : "memory");
    return now_ns;
}

static __attribute__((noinline)) uint16_t timed(void (*work)(uint8_t *, uint64_t), uint8_t *lines, uint64_t turns,
                                                const struct clock *clock)
{
    int64_t start_ns = fenced_now(clock);
    work(lines, turns);
    uint64_t took_ns = fenced_now(clock) - start_ns;
    return took_ns < UINT16_MAX ? took_ns : UINT16_MAX;
}

/* One turn first, because the job has driven the code out of the caches. */
static uint16_t timed_warm(void (*work)(uint8_t *, uint64_t), uint8_t *lines, uint64_t turns, const struct clock *clock)
{
    timed(work, lines, 1, clock);
    return timed(work, lines, turns, clock);
}

static void time_fixed_work(struct prober *prober, const struct clock *clock, struct probe *probe)
{
    uint8_t *lines = prober->lines[0];
    probe->clock = timed_warm(chain, lines, 48, clock);
    probe->units = timed_warm(wide, lines, 160, clock);
    probe->stores = timed_warm(bypass, lines, 96, clock);
    probe->cache = timed_warm(fetch, lines, PROBE_LINES, clock); /* from wherever the last probe's lines now are */
    for (int line = 0; line < PROBE_LINES; line++)
        __builtin_ia32_clflush(prober->lines[line]);
    __asm__ volatile("mfence" : : : "memory");
    probe->memory = timed(fetch, lines, PROBE_LINES, clock);
}

#else

static void time_fixed_work(struct prober *prober, const struct clock *clock, struct probe *probe)
{
    (void)prober, (void)clock, (void)probe;
}

#endif

/* Reads the clock over and over. Where it jumps, something had the core although the thread was never switched out:
 * an interrupt, the firmware or a hypervisor. */
static void spin(const struct clock *clock, int64_t spin_ns, struct probe *probe)
{
    int64_t before_ns = clock_now(clock), read_ns = INT64_MAX, gap_ns = 0, spun_ns = 0;
    for (int reads = 0; reads < 3; reads++) { /* some clocks take as long to read as a gap lasts */
        int64_t now_ns = clock_now(clock);
        read_ns = now_ns - before_ns < read_ns ? now_ns - before_ns : read_ns;
        before_ns = now_ns;
    }
    /* The bound on reads is for a clock that has been stopped. */
    for (int64_t reads = 0; spun_ns < spin_ns && gap_ns < 50 * CLOSER_SPIN && reads < spin_ns; reads++) {
        int64_t now_ns = clock_now(clock), step_ns = now_ns - before_ns;
        before_ns = now_ns;
        if (step_ns > SHORTEST_GAP + 4 * read_ns) {
            gap_ns += step_ns;
            probe->gaps++;
        } else if (step_ns > 0) {
            spun_ns += step_ns;
        }
    }
    probe->spin = spun_ns;
    probe->gap_time = gap_ns < UINT32_MAX ? gap_ns : UINT32_MAX;
}

static int64_t length_of_spin(struct prober *prober, int64_t now_ns)
{
    int64_t since_ns = now_ns - prober->probed_ns;
    if (prober->probed_ns < closer_until_ns) /* not `now_ns`: a thread's next call may come after the look */
        prober->owed_spin_ns += (since_ns < CLOSER_LOOK ? since_ns : CLOSER_LOOK) / CLOSER_SPIN_ONE_IN;
    prober->probed_ns = now_ns;
    if (prober->owed_spin_ns < CLOSER_SPIN)
        return SPIN;
    int64_t spin_ns = prober->owed_spin_ns;
    prober->owed_spin_ns = 0;
    return spin_ns;
}

static bool kept_its_core(long switches)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 && usage.ru_nvcsw + usage.ru_nivcsw == switches;
}

bool prober_run(struct prober *prober, const struct clock *clock, long switches, struct probe *probe)
{
    *probe = (struct probe){0};
    int64_t start_ns = clock_now(clock);
    time_fixed_work(prober, clock, probe);
    spin(clock, length_of_spin(prober, start_ns), probe);
    int64_t end_ns = clock_now(clock), work_ns = end_ns - start_ns - probe->spin - probe->gap_time;
    bool disturbed = probe->gap_time > LONGEST_COUNTED_COST || work_ns > LONGEST_COUNTED_COST;
    work_ns = work_ns < 0 ? 0 : work_ns < LONGEST_COUNTED_COST ? work_ns : LONGEST_COUNTED_COST;
    probe->cost = work_ns + probe->spin;

    /* At random, so that the probes cannot fall into step with a timer. */
    int64_t interval_ns = (work_ns + SPIN) * INTERVAL_IN_COSTS;
    interval_ns = interval_ns > SHORTEST_INTERVAL ? interval_ns : SHORTEST_INTERVAL;
    prober->random = hash_mix(prober->random, end_ns);
    prober->due_ns = end_ns + interval_ns / 2 + prober->random % interval_ns;
    return !disturbed || kept_its_core(switches);
}
