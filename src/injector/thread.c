/*
 * Runs faults on a thread inside a rank, as the paper does. Only `rankwatch campaign` preloads this library.
 *
 * Each rank listens on a Unix socket named after its pid in RANKWATCH_FAULT_FOLDER. A request is "NAME SECONDS CPU",
 * and the answer, sent when the fault is over, is the errno that it ended with.
 */
#define _GNU_SOURCE
#include "faults.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int obey(const char *request)
{
    char name[32];
    double seconds;
    int cpu;
    const struct fault *fault = sscanf(request, "%31s %lf %d", name, &seconds, &cpu) == 3 ? find_fault(name) : NULL;
    if (!fault)
        return EINVAL;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    return sched_setaffinity(0, sizeof cpus, &cpus) || run_fault(fault, seconds) ? errno : 0;
}

static void *answer(void *argument)
{
    int connection = (int)(intptr_t)argument;
    char text[128] = "";
    int error = recv(connection, text, sizeof text - 1, 0) > 0 ? obey(text) : EINVAL;
    send(connection, text, (size_t)snprintf(text, sizeof text, "%d", error), MSG_NOSIGNAL);
    close(connection);
    return NULL;
}

/* Every fault gets a new thread, because the daemon reports each of a job's own threads only once. */
static void *serve(void *argument)
{
    for (int connection; (connection = accept4((int)(intptr_t)argument, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, answer, (void *)(intptr_t)connection) == 0)
            pthread_detach(thread);
        else
            close(connection);
    }
    return NULL;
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
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&thread, NULL, serve, (void *)(intptr_t)listener);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
