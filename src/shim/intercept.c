#include "intercept.h"

#include <errno.h>

#include "glibc.h"
#include "narrow.h"
#include "payload.h"
#include "rank.h"
#include "settings.h"

/* The outermost call that this thread is in. Calls made inside it, by MPI or by a callback, are part of it. */
static THREAD_LOCAL struct {
    const word *frame;
    const void *caller;
    const struct binding *binding;
} outer;

struct outcome {
    word result;
    bool succeeded;
};

/* A longjmp or an exception out of an error handler leaves `outer` set, so it has to be checked against the stack. */
static bool is_nested(const struct binding *binding, const word *frame)
{
    if (!outer.frame || frame >= outer.frame)
        return false;
    if (binding != outer.binding && binding->signature.call == outer.binding->signature.call)
        return true; /* one spelling calls another, as in every Fortran call of MPICH */
    int error = errno;
    bool gone = frame_has_gone(outer.caller, outer.frame);
    errno = error;
    return !gone;
}

static inline word forward(const struct binding *binding, const word *arguments)
{
    return binding->narrowed ? call_narrowed(binding, arguments) : call_with(binding->function, arguments);
}

/* The real call sees the errno in `*error`, and leaves its own there. */
static inline struct outcome attempt(const struct binding *binding, word *arguments, int *error)
{
    int ierror_at = binding->signature.ierror;
    int64_t own_ierror = 0;
    if (ierror_at >= 0 && !arguments[ierror_at]) /* it is optional in mpi_f08 */
        arguments[ierror_at] = (word)&own_ierror;
    errno = *error;
    word result = forward(binding, arguments);
    *error = errno;
    return (struct outcome){result, (ierror_at >= 0 ? *(const int *)arguments[ierror_at] : (int)result) == 0};
}

static inline uint64_t bytes_moved(const struct binding *binding, const word *arguments, struct outcome outcome)
{
    bool sized = outcome.succeeded && binding->signature.type >= 0;
    return sized ? payload_bytes(binding->mpi, &binding->signature, arguments) : 0;
}

static __attribute__((noinline)) struct outcome count_only(const struct binding *binding, word *arguments, int *error)
{
    int64_t start_ns = monotonic_ns();
    struct outcome outcome = attempt(binding, arguments, error);
    rank_count_call(binding->signature.call, start_ns, bytes_moved(binding, arguments, outcome));
    return outcome;
}

static inline struct outcome record(const struct binding *binding, word *arguments, const void *caller, int *error)
{
    struct recorder *recorder = own_recorder ? own_recorder : rank_add_thread();
    if (!recorder)
        return count_only(binding, arguments, error);
    recorder_enter(recorder, binding, caller, arguments);
    struct outcome outcome = attempt(binding, arguments, error);
    if (outer.frame == arguments) { /* or else a user-level thread has switched stacks inside the call */
        int flag_at = binding->signature.flag;
        bool fruitless = outcome.succeeded && flag_at >= 0 && *(const int *)arguments[flag_at] == 0;
        recorder_leave(recorder, bytes_moved(binding, arguments, outcome), fruitless);
    }
    return outcome;
}

static bool is_watched(const struct binding *binding)
{
    return binding->mpi && binding->mpi == watched_mpi;
}

/* MPI_Init and every open session; the rank has left MPI when none remains. */
static _Atomic int openings;

static struct outcome enter_mpi(const struct binding *binding, word *arguments, const void *caller, int *error)
{
    const struct signature *signature = &binding->signature;
    struct recorder *first = rank_prepare(binding->mpi);
    if (first)
        recorder_enter(first, binding, caller, arguments);
    struct outcome outcome = is_watched(binding) ? record(binding, arguments, caller, error)
                                                 : attempt(binding, arguments, error);
    if (outcome.succeeded && binding->mpi)
        openings++;
    if (outcome.succeeded && first)
        rank_begin(binding->mpi, signature->call == CALL_Session_init ? (void *)arguments[2] : NULL, signature->form);
    return outcome;
}

static struct outcome leave_mpi(const struct binding *binding, word *arguments, const void *caller, int *error)
{
    if (!is_watched(binding))
        return attempt(binding, arguments, error);
    if (own_recorder) /* the call waits for other ranks, and the job may be killed meanwhile */
        recorder_hurry(own_recorder, true);
    struct outcome outcome = record(binding, arguments, caller, error);
    if (outcome.succeeded && --openings == 0) {
        if (own_recorder)
            counters_stop(&own_recorder->meter.counters);
        rank_end(RANK_FINALIZED);
    }
    return outcome;
}

static __attribute__((noinline)) struct outcome cross_border(const struct binding *binding, word *arguments,
                                                             const void *caller, int *error)
{
    enum call call = binding->signature.call;
    bool entering = call == CALL_Init || call == CALL_Init_thread || call == CALL_Session_init;
    return (entering ? enter_mpi : leave_mpi)(binding, arguments, caller, error);
}

/* Often called from an error handler or a signal handler, and so from inside another call or inside the shim. */
static __attribute__((noinline)) word abort_job(const struct binding *binding, word *arguments, const void *caller)
{
    if (is_watched(binding)) {
        if (own_recorder && !outer.frame) {
            recorder_hurry(own_recorder, false);
            recorder_enter(own_recorder, binding, caller, arguments);
        }
        rank_end(THREAD_ENDS);
    }
    return forward(binding, arguments);
}

/* A program that probed for a weak symbol has found our wrapper, with nothing behind it. */
static __attribute__((noinline)) word refuse(word *arguments, const char *symbol, enum call call, int form)
{
    debug("no library defines %s", symbol);
    const struct library *mpi = watched_mpi ? watched_mpi : library_in(RTLD_NEXT);
    int code = mpi ? mpi->unsupported_error : 1, ierror_at = signature_of(call, form).ierror;
    if (ierror_at >= 0 && arguments[ierror_at])
        *(int *)arguments[ierror_at] = code;
    return code;
}

word intercept(word *arguments, const void *caller, struct binding **bindings, const char *symbol, enum call call,
               int form)
{
    int error = errno;
    const struct binding *binding = binding_for(bindings, caller);
    if (!binding) {
        binding = binding_add(bindings, caller, symbol, call, form);
        word refusal = binding ? 0 : refuse(arguments, symbol, call, form);
        errno = error;
        if (!binding)
            return refusal;
    }
    if (call == CALL_Abort)
        return abort_job(binding, arguments, caller);
    bool at_border = call < CALL_Abort;
    if ((!at_border && !is_watched(binding)) || is_nested(binding, arguments))
        return forward(binding, arguments);

    outer.caller = caller;
    outer.binding = binding;
    outer.frame = arguments;
    struct outcome outcome = at_border ? cross_border(binding, arguments, caller, &error)
                                       : record(binding, arguments, caller, &error);
    outer.frame = NULL;
    errno = error;
    return outcome.result;
}
