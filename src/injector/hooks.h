/* What the fault library offers to the wrappers of MPI calls. */
#ifndef RANKWATCH_HOOKS_H
#define RANKWATCH_HOOKS_H

#define EXPORTED __attribute__((visibility("default")))

/* In this order: before the shim has seen the call, before MPI has, and when MPI has returned. */
EXPORTED void rankwatch_fault_approach(void);
EXPORTED void rankwatch_fault_enter(void);
EXPORTED void rankwatch_fault_leave(void);

#endif
