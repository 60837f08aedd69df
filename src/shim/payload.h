/* How much a call moves. Only arguments that count on this rank are read: sizing an ignored datatype aborts a job. */
#pragma once
#include "library.h"

/* Only for a call that has succeeded, and whose signature has a payload type. */
uint64_t payload_bytes(const struct library *mpi, const struct signature *signature, const word *arguments);

/* The entries in the array of counts at `position`; 0 if MPI ignores the array on this rank. */
int array_length(const struct library *mpi, const struct signature *signature, const word *arguments, int position);
