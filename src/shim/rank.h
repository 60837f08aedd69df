/* The life of the rank and of its threads' recorders. */
#pragma once
#include "recorder.h"

/* Initial-exec makes it one load, but takes from a small reserve that the program's plugins need too. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

extern THREAD_LOCAL struct recorder *own_recorder;

/* Before the call that enters MPI. True for the first such call only, whose thread then has a recorder. */
bool rank_prepare(const struct library *mpi);

/* After that call has succeeded. It ends the call's visit. */
void rank_begin(const struct library *mpi, struct visit visit, const void *session, int form);

/* Sends every thread's last batch. */
void rank_end(enum ending ending);

/* Gives the calling thread a recorder, unless it is past the cap on threads. */
void rank_add_thread(void);

/* For a thread without a recorder: its calls reach the totals, and their events count as dropped. */
void rank_count_call(enum call call, int64_t start_ns, uint64_t bytes);
