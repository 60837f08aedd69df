#define _GNU_SOURCE
#include "faults.h"
#include "request.h"

#include <math.h>
#include <netinet/in.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { KIB = 1024, MIB = 1024 * KIB, GIB = 1024 * MIB, ORDER = 100, WINDOW_BYTES = 256 * KIB };

/* Results land here so that the compiler keeps the work. */
static volatile double sink;
static volatile double left[ORDER][ORDER], right[ORDER][ORDER], product[ORDER][ORDER];

static int increment(const struct fault *fault, double until)
{
    (void)fault;
    volatile uint64_t count = 0;
    while (now() < until)
        for (int i = 0; i < 100000; i++)
            count = count + 1;
    return 0;
}

static int pow_and_log(const struct fault *fault, double until)
{
    (void)fault;
    while (now() < until)
        for (int i = 1; i <= 10000; i++)
            sink = pow(1.5 + i, 1.0 + i * 1e-4) + log(i);
    return 0;
}

static void fill_matrices(void)
{
    for (int i = 0; i < ORDER; i++)
        for (int j = 0; j < ORDER; j++)
            left[i][j] = right[j][i] = 1.0 / (1 + i + j);
}

static void add_outer_product(int k)
{
    for (int i = 0; i < ORDER; i++) {
        double factor = left[k][i];
        for (int j = 0; j < ORDER; j++)
            product[i][j] += factor * right[k][j];
    }
}

static int multiply_matrices(const struct fault *fault, double until)
{
    (void)fault;
    fill_matrices();
    while (now() < until)
        for (int k = 0; k < ORDER; k++)
            add_outer_product(k);
    return 0;
}

static int update_rank_one(const struct fault *fault, double until)
{
    (void)fault;
    fill_matrices();
    while (now() < until)
        add_outer_product(0);
    return 0;
}

static uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 32;
}

/* Random accesses within a window that moves on by half its width. Sizes are powers of two. */
static int touch_memory(size_t bytes, size_t window_bytes, double until)
{
    void *region = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED)
        return -1;
    volatile unsigned *words = region;
    size_t last = bytes / sizeof *words - 1, width = window_bytes / sizeof *words;
    uint64_t state = 1;
    for (size_t base = 0; now() < until; base += width / 2)
        for (int i = 0; i < 1000; i++) {
            size_t to = (base + (next_random(&state) & (width - 1))) & last;
            size_t from = (base + (next_random(&state) & (width - 1))) & last;
            words[to] += words[from] + 1;
        }
    return munmap(region, bytes);
}

static int touch_all(const struct fault *fault, double until)
{
    return touch_memory(fault->bytes, fault->bytes, until);
}

static int touch_walking(const struct fault *fault, double until)
{
    return touch_memory(fault->bytes, WINDOW_BYTES, until);
}

static int pass_message(int sender, int receiver, size_t bytes)
{
    static char message[32 * KIB];
    while (bytes > 0) {
        ssize_t sent = send(sender, message, bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 || recv(receiver, message, (size_t)sent, MSG_WAITALL) != sent)
            return -1;
        bytes -= (size_t)sent;
    }
    return 0;
}

static int converse(const struct fault *fault, int listener, const struct sockaddr_in *address)
{
    /* A reset leaves no TIME_WAIT entry, which at this rate would use up the node's ports. */
    const struct linger reset = {.l_onoff = 1, .l_linger = 0};
    int sender = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), receiver = -1;
    if (sender < 0)
        return -1;
    int failed = setsockopt(sender, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) ||
                 connect(sender, (const struct sockaddr *)address, sizeof *address) ||
                 (receiver = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) < 0;
    for (int i = 0; i < fault->messages && !failed; i++)
        failed = pass_message(sender, receiver, fault->bytes);
    close(sender);
    if (receiver >= 0)
        close(receiver);
    return failed ? -1 : 0;
}

static int talk_to_self(const struct fault *fault, double until)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return -1;
    int failed = bind(listener, (struct sockaddr *)&address, length) || listen(listener, 1) ||
                 getsockname(listener, (struct sockaddr *)&address, &length);
    while (!failed && now() < until)
        failed = converse(fault, listener, &address);
    close(listener);
    return failed ? -1 : 0;
}

static const struct fault faults[] = {
    {"CPU_incr", increment, 0, 0},
    {"CPU_powlog", pow_and_log, 0, 0},
    {"CPU_mmm", multiply_matrices, 0, 0},
    {"CPU_rank1", update_rank_one, 0, 0},
    {"MEM_1MB_All", touch_all, MIB, 0},
    {"MEM_1GB_All", touch_all, GIB, 0},
    {"MEM_1GB_Walk", touch_walking, GIB, 0},
    {"MEM_1MB_Walk", touch_walking, MIB, 0},
    {"SOCK_1KB_10Mesg", talk_to_self, KIB, 10},
    {"SOCK_1KB_1Mesg", talk_to_self, KIB, 1},
    {"SOCK_32KB_10Mesg", talk_to_self, 32 * KIB, 10},
    {"SOCK_32KB_1Mesg", talk_to_self, 32 * KIB, 1},
};

const struct fault *find_fault(const char *name)
{
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        if (strcmp(name, faults[i].name) == 0)
            return &faults[i];
    return NULL;
}

int run_fault(const struct fault *fault, double seconds)
{
    return fault->work(fault, now() + seconds);
}
