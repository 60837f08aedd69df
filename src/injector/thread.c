/*
 * Takes faults inside a rank. `rankwatch campaign` and `rankwatch run --injectable` preload this library.
 *
 * Each rank listens on a Unix socket named after its pid in RANKWATCH_FAULT_FOLDER. A request is "NAME SECONDS CPU" for
 * a fault of the paper, which runs on a thread of its own. For one that slows the rank, "SHARE PERIOD" follows, and
 * closing the connection ends it. The answer, sent when the fault is over, is the errno that it ended with.
 *
 * RANKWATCH_FAULT_AT_CPU_<N> is a request that the rank on core N obeys as soon as MPI_Init has returned.
 */
#define _GNU_SOURCE
#include "faults.h"
#include "hooks.h"
#include "neighbours.h"
#include "slowing.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static _Thread_local int depth; /* of MPI calls within each other */

/* The thread takes none of the job's signals. */
static bool start_thread(void *(*function)(void *), void *argument)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, function, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static bool parse(const char *text, struct request *request)
{
    *request = (struct request){.share = 1, .period = 1, .start = now()};
    return sscanf(text, "%31s %lf %d %lf %lf", request->name, &request->seconds, &request->cpu, &request->share,
                  &request->period) >= 3 &&
           request->share > 0 && request->share <= 1 && request->period >= 1e-4;
}

static int move_to(int cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    return sched_setaffinity(0, sizeof cpus, &cpus);
}

static int obey(const struct request *request, int connection)
{
    const struct fault *fault = find_fault(request->name);
    if (fault)
        return move_to(request->cpu) || run_fault(fault, request->seconds) ? errno : 0;
    const struct neighbour *neighbour = find_neighbour(request->name);
    if (neighbour)
        return move_to(request->cpu) || run_neighbour(neighbour, request, connection) ? errno : 0;
    if (begin_slowing(request))
        return errno;
    stays_open(connection, request->start + request->seconds);
    end_slowing();
    return 0;
}

static void *answer(void *argument)
{
    int connection = (int)(intptr_t)argument;
    char text[128] = "";
    struct request request;
    bool valid = recv(connection, text, sizeof text - 1, 0) > 0 && parse(text, &request);
    int error = valid ? obey(&request, connection) : EINVAL;
    send(connection, text, (size_t)snprintf(text, sizeof text, "%d", error), MSG_NOSIGNAL);
    close(connection);
    return NULL;
}

/* Every fault gets a new thread, because the daemon reports each of a job's own threads only once. */
static void *serve(void *argument)
{
    for (int connection; (connection = accept4((int)(intptr_t)argument, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
        if (!start_thread(answer, (void *)(intptr_t)connection))
            close(connection);
    return NULL;
}

static void complain(const struct request *request, int error)
{
    if (error)
        fprintf(stderr, "rankwatch: the fault %s failed: %s\n", request->name, strerror(error));
}

static void *obey_unasked(void *request)
{
    complain(request, obey(request, -1));
    return NULL;
}

static void *end_when_due(void *argument)
{
    const struct request *request = argument;
    stays_open(-1, request->start + request->seconds);
    end_slowing();
    return NULL;
}

static void begin_first_fault(void)
{
    static struct request request;
    char variable[64];
    snprintf(variable, sizeof variable, "RANKWATCH_FAULT_AT_CPU_%d", sched_getcpu());
    const char *text = getenv(variable);
    if (!text)
        return;
    if (!parse(text, &request))
        complain(&request, EINVAL);
    else if (find_neighbour(request.name))
        start_thread(obey_unasked, &request);
    else if (begin_slowing(&request)) /* on this thread, since a new one may have to wait for the rank's core */
        complain(&request, errno);
    else if (!start_thread(end_when_due, &request))
        end_slowing();
}

void rankwatch_fault_approach(void)
{
    if (!depth)
        end_computation();
}

void rankwatch_fault_enter(void)
{
    depth++;
}

void rankwatch_fault_leave(void)
{
    static atomic_bool has_begun;
    if (--depth)
        return;
    if (!has_begun && !atomic_exchange(&has_begun, true))
        begin_first_fault();
    begin_computation();
}

__attribute__((constructor)) static void listen_in_ranks(void)
{
    const char *folder = getenv("RANKWATCH_FAULT_FOLDER");
    if (!folder || !(getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("OMPI_COMM_WORLD_RANK")))
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/%d", folder, (int)getpid());
    unlink(address.sun_path); /* left by a wrapper script that has since become the rank */
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1))
        return;
    start_thread(serve, (void *)(intptr_t)listener);
}
