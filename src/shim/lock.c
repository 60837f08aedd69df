#include "lock.h"

#include <poll.h>
#include <unistd.h>

#include "clock.h"
#include "glibc.h"
#include "identity.h"

const struct library *_Atomic watched_mpi;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int holders_cancel_state;

/* A thread that was cancelled in one of our system calls would hold the lock for ever. */
static void forbid_cancellation(void)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holders_cancel_state);
}

void unlock(void)
{
    int state = holders_cancel_state;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(state, NULL);
}

/* The pid gives away a child that was made without fork(), whose handlers it then skipped. */
bool process_is_watched(void)
{
    return watched_mpi && getpid() == identity.pid;
}

bool lock_if_watched(void)
{
    if (!process_is_watched())
        return false;
    pthread_mutex_lock(&mutex);
    forbid_cancellation();
    if (watched_mpi)
        return true;
    unlock();
    return false;
}

bool lock_before(int64_t deadline_ns)
{
    while (pthread_mutex_trylock(&mutex) != 0) {
        if (monotonic_ns() >= deadline_ns)
            return false;
        poll(NULL, 0, 1);
    }
    forbid_cancellation();
    return true;
}
