/* Faults that act on a rank's own thread, one at a time. */
#ifndef RANKWATCH_SLOWING_H
#define RANKWATCH_SLOWING_H

#include "request.h"

/* Returns 0, or -1 with errno set: EINVAL if there is no such fault, and EBUSY during another. */
int begin_slowing(const struct request *request);
void end_slowing(void);

/* For the thread that is about to call MPI, and that has just come back from it. */
void end_computation(void);
void begin_computation(void);

#endif
