/* Programs such as mpi4py probe for MPI 4 calls with weak symbols. On an MPI 3 library they find our wrappers with
 * nothing behind them, so the shim does what the program would have done: it makes the MPI 3 call. */
#pragma once
#include "binding.h"

word call_narrowed(const struct binding *binding, const word *arguments);
