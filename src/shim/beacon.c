#include "beacon.h"

#include <stddef.h>
#include <string.h>
#include <sys/shm.h>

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
void beacon_open(void)
{
    int id = shmget(IPC_PRIVATE, sizeof *beacon, 0644);
    if (id < 0)
        return;
    void *memory = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    if (memory == (void *)-1)
        return;
    beacon = memory;
    traffic = &beacon->traffic;
    for (int call = 0; call < CALL_COUNT; call++)
        memcpy(beacon->calls[call], call_rows[call].name, sizeof call_rows->name);
    beacon_id = id;
}

struct whereabouts *beacon_slot(int slot)
{
    return &beacon->threads[slot];
}
