#include "kernel_counters.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "descriptor.h"

/* From linux/perf_event.h, which not every compiler that builds the shim has. */
enum { HARDWARE, SOFTWARE };
enum { TIME_ENABLED = 1, TIME_RUNNING = 2, GROUP = 8, CLOSE_ON_EXEC = 8 };
enum { DISABLED = 1, EXCLUDE_KERNEL = 1 << 5, EXCLUDE_HYPERVISOR = 1 << 6 };
#define ENABLE _IO('$', 0)
#define GET_ID _IOR('$', 7, uint64_t *)
struct attributes {
    uint32_t type, size;
    uint64_t config, sample_period, sample_type, read_format, flags, unused[2];
};

static const struct {
    char name[20];
    uint8_t type, config;
} events[] = {
    {"PAPI_TOT_CYC", HARDWARE, 0},       {"PAPI_TOT_INS", HARDWARE, 1},        {"perf::CYCLES", HARDWARE, 0},
    {"perf::INSTRUCTIONS", HARDWARE, 1}, {"perf::CACHE-MISSES", HARDWARE, 3},  {"perf::BRANCH-MISSES", HARDWARE, 5},
    {"perf::TASK-CLOCK", SOFTWARE, 1},   {"perf::PAGE-FAULTS", SOFTWARE, 2},
};

/* The program may have reused the number. An inode would not tell, since an eventfd has the same one. */
static bool is_ours(const struct kernel_counters *group, int i)
{
    uint64_t id;
    return ioctl(group->descriptor[i], GET_ID, &id) == 0 && id == group->id[i];
}

bool kernel_counters_add(struct kernel_counters *group, const char *name)
{
    for (size_t i = 0; i < sizeof events / sizeof *events; i++) {
        if (strcmp(name, events[i].name) != 0)
            continue;
        struct attributes event = {.type = events[i].type, .size = sizeof event, .config = events[i].config,
                                   .read_format = TIME_ENABLED | TIME_RUNNING | GROUP,
                                   .flags = (group->count ? 0 : DISABLED) | EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR};
        int leader = group->count ? group->descriptor[0] : -1;
        struct descriptor opened;
        if (!descriptor_adopt(&opened, syscall(SYS_perf_event_open, &event, 0, -1, leader, CLOSE_ON_EXEC)))
            return false;
        if (ioctl(opened.number, GET_ID, &group->id[group->count]) != 0) {
            close(opened.number);
            return false;
        }
        group->descriptor[group->count++] = opened.number;
        return true;
    }
    return false;
}

void kernel_counters_start(struct kernel_counters *group)
{
    if (group->count)
        ioctl(group->descriptor[0], ENABLE, 0);
}

bool kernel_counters_read(struct kernel_counters *group, long long totals[MAX_COUNTERS])
{
    struct {
        uint64_t count, enabled_ns, running_ns, totals[MAX_COUNTERS];
    } got;
    if (!is_ours(group, 0) || read(group->descriptor[0], &got, sizeof got) <= 0 || got.count != (uint64_t)group->count)
        return false;
    memcpy(totals, got.totals, group->count * sizeof *totals);
    uint64_t paused_before = group->paused_ns;
    group->paused_ns = got.enabled_ns - got.running_ns;
    return group->paused_ns == paused_before;
}

void kernel_counters_close(struct kernel_counters *group)
{
    for (int i = 0; i < group->count; i++)
        if (is_ours(group, i))
            close(group->descriptor[i]);
    *group = (struct kernel_counters){0};
}
