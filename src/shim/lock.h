/* Whether the rank is watched, and the one lock that guards what its threads share while it is. */
#pragma once
#include "library.h"

/* The MPI whose calls are recorded; NULL before it has started, after it has ended, and in a forked child. */
extern const struct library *_Atomic watched_mpi;

bool process_is_watched(void);

/* Takes the lock, unless there is nothing more to send. */
bool lock_if_watched(void);

/* A signal handler may call exit() or MPI_Abort while its own thread holds the lock, so this one gives up. */
bool lock_before(int64_t deadline_ns);

void unlock(void);
