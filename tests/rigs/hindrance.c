/* Preloaded into a real application, it hinders a rank's own thread on request. Open MPI only.
 *
 * A request is a file "KIND SECONDS", named after the pid in HINDRANCE_FOLDER, and then SIGRTMIN + 3. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PERIOD 2e-3

static char kind[16];
static double seconds;
static timer_t timer;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void tick_every(double period)
{
    struct timespec interval = {0, (long)(period * 1e9)};
    timer_settime(timer, 0, &(struct itimerspec){interval, interval}, NULL);
}

static bool is_inside_mpi(void)
{
    void *frames[64];
    Dl_info module;
    for (int i = backtrace(frames, 64); i--;)
        if (dladdr(frames[i], &module) && (strstr(module.dli_fname, "librankwatch") || strstr(module.dli_fname, "libmpi")))
            return true;
    return false;
}

static void receive_from_no_one(void)
{
    int (*receive)(void *, int, void *, int, int, void *, void *) = dlsym(RTLD_DEFAULT, "MPI_Recv");
    char byte;
    receive(&byte, 1, dlsym(RTLD_DEFAULT, "ompi_mpi_byte"), -1, 31234, dlsym(RTLD_DEFAULT, "ompi_mpi_comm_self"), NULL);
}

static void write_through(double end)
{
    static char block[1 << 16];
    int file = open(getenv("HINDRANCE_FOLDER"), O_TMPFILE | O_WRONLY | O_DSYNC, 0600);
    while (now() < end && pwrite(file, block, sizeof block, 0) > 0)
        continue;
    close(file);
}

static void on_tick(int number)
{
    (void)number;
    double start = now();
    if (*kind && !is_inside_mpi()) {
        tick_every(0);
        if (strcmp(kind, "receive") == 0)
            receive_from_no_one();
        if (strcmp(kind, "write") == 0)
            write_through(start + seconds);
        while (now() < start + seconds)
            if (strcmp(kind, "sleep") == 0)
                usleep(100000);
        *kind = 0;
    }
}

static void on_request(int number)
{
    char text[4096] = "";
    snprintf(text, sizeof text, "%s/%d", getenv("HINDRANCE_FOLDER"), getpid());
    int file = open(text, O_RDONLY);
    memset(text, 0, sizeof text);
    if (read(file, text, 64) > 0 && sscanf(text, "%15s %lf", kind, &seconds) == 2) {
        struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = number + 1, ._sigev_un._tid = getpid()};
        timer_create(CLOCK_MONOTONIC, &event, &timer);
        tick_every(PERIOD);
    }
    close(file);
}

__attribute__((constructor)) static void listen_for_requests(void)
{
    void *frame;
    backtrace(&frame, 1); /* its first call loads a library, which a signal handler must not do */
    signal(SIGRTMIN + 3, on_request);
    signal(SIGRTMIN + 4, on_tick);
}
