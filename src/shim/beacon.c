#include "beacon.h"

#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "descriptor.h"
#include "identity.h"

enum { IN_A_FILE = INT32_MAX, CLOSE_ON_EXEC = 1 };

struct beacon {
    struct whereabouts threads[THREAD_SLOTS];
    char calls[CALL_COUNT][sizeof call_rows->name];
    _Alignas(4096) char spare[4096]; /* for more calls */
    struct traffic traffic;
};
_Static_assert(offsetof(struct beacon, traffic) == 28672 && sizeof(struct beacon) <= 65536, "the beacon's layout");

int beacon_id = -1;
static struct beacon unshared, *beacon = &unshared;
struct traffic *traffic = &unshared.traffic;

/* System V memory needs no descriptor and no file, a daemon of another uid can read it, and it goes with the process. */
static void *make_segment(void)
{
    int id = shmget(IPC_PRIVATE, sizeof *beacon, 0644);
    if (id < 0)
        return MAP_FAILED;
    void *memory = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    if (memory != MAP_FAILED)
        beacon_id = id;
    return memory;
}

/* The daemon opens it through /proc. Passing the limit on a file's size would raise a signal. */
static void *make_file(void)
{
    struct descriptor file = {0};
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof *beacon ||
        !descriptor_adopt(&file, syscall(SYS_memfd_create, "rankwatch-beacon", CLOSE_ON_EXEC)))
        return MAP_FAILED;
    void *memory = MAP_FAILED;
    if (ftruncate(file.number, sizeof *beacon) == 0)
        memory = mmap(NULL, sizeof *beacon, PROT_READ | PROT_WRITE, MAP_SHARED, file.number, 0);
    if (memory == MAP_FAILED)
        descriptor_close(&file);
    else
        beacon_id = IN_A_FILE;
    return memory;
}

/* The kernel gives the first namespace a fixed number. */
static bool shares_the_hosts_segments(void)
{
    char name[32] = "";
    return readlink("/proc/self/ns/ipc", name, sizeof name - 1) < 0 || strcmp(name, "ipc:[4026531839]") == 0;
}

void beacon_open(void)
{
    void *memory = identity.contained && !shares_the_hosts_segments() ? make_file() : make_segment();
    if (memory == MAP_FAILED)
        return;
    beacon = memory;
    traffic = &beacon->traffic;
    for (int call = 0; call < CALL_COUNT; call++)
        memcpy(beacon->calls[call], call_rows[call].name, sizeof call_rows->name);
}

struct whereabouts *beacon_slot(int slot)
{
    return &beacon->threads[slot];
}
