/* An MPI program that takes the steps named by its arguments, such as `send=100`. With none it takes them from
 * stdin, and answers each with its resident memory in KiB. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define STEP(name) __attribute__((noinline)) void step_##name(int number)
#define WORLD MPI_COMM_WORLD

static char buffer[1 << 16];

STEP(send)
{
    while (number--)
        MPI_Send(buffer, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
}

STEP(bytes) { MPI_Ssend(buffer, number, MPI_BYTE, MPI_PROC_NULL, 0, WORLD); }
STEP(barrier) { MPI_Barrier(WORLD); }
STEP(sleep) { usleep(1000 * number); }
STEP(exit) { exit(number); }
STEP(abort) { MPI_Abort(WORLD, number); }
STEP(signal) { raise(number); }

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

STEP(compute)
{
    for (double end = cpu_seconds() + number / 1e3; cpu_seconds() < end;)
        continue;
}

STEP(touch)
{
    long page = sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, number * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, number * page, MADV_NOHUGEPAGE);
    while (number--)
        memory[number * page] = 1;
}

static void finalize(void) { MPI_Finalize(); }

STEP(finalize_at_exit)
{
    atexit(finalize);
    exit(0);
}

static pthread_barrier_t together;

static void *send_together(void *calls)
{
    step_send((long)calls);
    pthread_barrier_wait(&together);
    return NULL;
}

STEP(threads)
{
    pthread_t threads[number];
    pthread_barrier_init(&together, NULL, number);
    for (int i = 0; i < number; i++)
        pthread_create(&threads[i], NULL, send_together, (void *)(4000L / number));
    for (int i = 0; i < number; i++)
        pthread_join(threads[i], NULL);
}

static void *send_and_stay(void *calls)
{
    send_together(calls);
    pause();
    return NULL;
}

STEP(idle_thread)
{
    pthread_barrier_init(&together, NULL, 2);
    pthread_create(&(pthread_t){0}, NULL, send_and_stay, (void *)(long)number);
    pthread_barrier_wait(&together);
}

STEP(children)
{
    int status;
    if (fork() == 0) {
        step_send(10000);
        exit(0);
    }
    wait(&status);
    printf("%d %d %d\n", status, system("true"), pclose(popen("true", "r")));
}

/* Takes over each descriptor whose /proc link holds `kind`, as closing them all and opening others would. */
static int taken[64], peers[64], taken_count;

static void take_over(const char *kind)
{
    int count = 0, first = taken_count;
    for (int number = 3; number < 256; number++) {
        char path[32], target[256] = "";
        sprintf(path, "/proc/self/fd/%d", number);
        struct sockaddr_storage peer = {0};
        getpeername(number, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
        if (readlink(path, target, sizeof target - 1) > 0 && (strstr(target, kind) || strstr((char *)&peer + 2, kind)))
            taken[first + count++] = number;
    }
    for (; taken_count < first + count; taken_count++) {
        int pair[2];
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair);
        dup2(pair[0], taken[taken_count]);
        peers[taken_count] = pair[1];
        assert(write(pair[1], buffer, 100) == 100);
    }
}

STEP(take_descriptors)
{
    take_over("events.sock");
    take_over("perf_event");
    take_over("rankwatch-papi");
}

STEP(check_descriptors)
{
    for (int i = 0; i < taken_count; i++)
        assert(read(peers[i], buffer, 1) == -1 && read(taken[i], buffer, 200) == 100);
    printf("%d untouched\n", taken_count);
}

STEP(close_all_and_exit)
{
    for (int i = 3; i < 1024; i++)
        close(i);
    FILE *files[64];
    for (int i = 0; i < 64; i++)
        files[i] = tmpfile();
    step_send(number);
    long bytes = 0;
    for (int i = 0; i < 64; i++) {
        struct stat status;
        assert(fstat(fileno(files[i]), &status) == 0);
        bytes += status.st_size;
    }
    printf("%ld bytes\n", bytes);
    exit(0);
}

STEP(errno_kept)
{
    for (int rank; number--;) {
        errno = EDOM;
        MPI_Comm_rank(WORLD, &rank);
        assert(errno == EDOM);
    }
}

#ifdef __aarch64__
STEP(floats_kept)
{
    while (number--) {
        usleep(1000);
        __builtin_aarch64_set_fpsr(0);
        __builtin_aarch64_set_fpcr(0xc00000); /* round towards zero */
        step_send(1);
        assert(__builtin_aarch64_get_fpsr() == 0 && __builtin_aarch64_get_fpcr() == 0xc00000);
    }
    puts("kept");
}
#else
/* The control and status registers of SSE and x87. */
STEP(floats_kept)
{
    unsigned wanted = (__builtin_ia32_stmxcsr() & ~0x3f) | 0x6000; /* no exception so far, and round towards zero */
    unsigned short x87_before, x87_after;
    while (number--) {
        usleep(1000);
        __builtin_ia32_ldmxcsr(wanted);
        __asm__ volatile("fnstsw %0" : "=m"(x87_before));
        step_send(1);
        __asm__ volatile("fnstsw %0" : "=m"(x87_after));
        assert(__builtin_ia32_stmxcsr() == wanted && x87_after == x87_before);
    }
    puts("kept");
}
#endif

static jmp_buf escape;

static void jump_out(MPI_Comm *comm, int *code, ...) { longjmp(escape, 1); }

static __attribute__((noinline)) void send_from_deep_down(int number)
{
    volatile char depth[4096];
    depth[0] = 0;
    step_send(number + depth[0]);
}

STEP(longjmp)
{
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(jump_out, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    if (!setjmp(escape))
        MPI_Send(buffer, 1, MPI_INT, 99, 0, WORLD);
    send_from_deep_down(number);
}

static int call_back(MPI_Comm comm, int key, void *value, void *state) { return MPI_Comm_size(comm, &key); }

STEP(callback)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call_back, &number, NULL);
    MPI_Comm_set_attr(comm, number, NULL);
    MPI_Comm_free(&comm);
}

STEP(poll)
{
    MPI_Request request;
    int flag;
    MPI_Irecv(buffer, 1, MPI_INT, 0, 1, MPI_COMM_SELF, &request);
    while (number--) {
        MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        MPI_Iprobe(0, 2, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
    }
    MPI_Send(buffer + 8, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
}

STEP(probe) { MPI_Iprobe(0, 2, MPI_COMM_SELF, &number, MPI_STATUS_IGNORE); }

/* Two paths to one call site, at one depth of the stack. */
STEP(left) { step_send(number); }
STEP(right) { step_send(number); }

static __attribute__((noinline)) void send_from_large_frame(void)
{
    volatile char room[16384];
    room[0] = 1;
    step_send(room[0]);
}

STEP(far_left) { send_from_large_frame(); }
STEP(far_right) { send_from_large_frame(); }

static __attribute__((noinline)) void send_below(int gap)
{
    volatile char depth[16 * gap];
    depth[0] = 1;
    step_send(depth[0]);
}

STEP(depths)
{
    for (int gap = 1; gap <= number; gap++)
        send_below(gap);
}

static void take(char *step)
{
    char name[64] = "step_";
    int number = 0;
    sscanf(step, "%50[a-z_]=%d", name + 5, &number);
    ((void (*)(int))dlsym(RTLD_DEFAULT, name))(number);
}

static long resident_kib(void)
{
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    assert(fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE) / 1024;
}

int main(int argc, char **argv)
{
    int provided;
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init_thread(NULL, NULL, getenv("ONE_THREAD") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    signal(SIGPIPE, SIG_DFL);
    for (int i = 1; i < argc; i++)
        take(argv[i]);
    for (char line[64]; argc == 1 && fgets(line, sizeof line, stdin); printf("%ld\n", resident_kib()))
        take(line);
    MPI_Finalize();
}
