/* A libpapi for what needs hardware. Every read adds the number that ends an event's name; `WILD` jumps at the third.
 * A set starts only if it has at most FREE_COUNTERS events. A program that has `fake_counts` does its own counting. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static long long steps[4], reads;
static int count, wild = -1;

int PAPI_library_init(int version) { return version == 0x06000000 ? version : -1; }
int PAPI_thread_init(void *id) { return 0; }
int PAPI_unregister_thread(void) { return 0; }
int PAPI_create_eventset(int *set) { return *set = 0; }
int PAPI_destroy_eventset(int *set) { return 0; }
int PAPI_cleanup_eventset(int set) { return count = 0; }
int PAPI_start(int set) { return count <= atoi(getenv("FREE_COUNTERS")) ? 0 : -8; }
int PAPI_stop(int set, long long *values) { return 0; }

int PAPI_add_named_event(int set, const char *name)
{
    if (strstr(name, "WILD"))
        wild = count;
    steps[count++] = atoi(name + strlen(name) - 1);
    return 0;
}

int PAPI_read(int set, long long *values)
{
    const long long *counted = dlsym(RTLD_DEFAULT, "fake_counts");
    reads++;
    for (int i = 0; i < count; i++)
        values[i] = counted ? counted[i] : i == wild && reads == 3 ? 1LL << 60 : reads * steps[i];
    return 0;
}
