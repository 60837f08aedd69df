#include "beacon.h"

#include <string.h>
#include <sys/shm.h>

struct beacon {
    struct whereabouts threads[THREAD_SLOTS];
    char calls[CALL_COUNT][sizeof call_rows->name];
};

int beacon_id = -1;
static struct beacon unshared, *beacon = &unshared;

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
    for (int call = 0; call < CALL_COUNT; call++)
        memcpy(beacon->calls[call], call_rows[call].name, sizeof call_rows->name);
    beacon_id = id;
}

struct whereabouts *beacon_slot(int slot)
{
    return &beacon->threads[slot];
}
