/* Some container runtimes are commands inside a job, which Slurm's task prolog never sees. They hand their environment
 * to the container, where the shim's file is missing, and every program there would start with a loader error. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "settings.h"

/* Slurm 22.05 fixes the environment of `srun --container` before the prolog runs. Other steps lose nothing, since the
 * prolog adds the shim to each task again. */
static bool starts_containers(const char *program)
{
    static const char names[][12] = {"apptainer", "singularity", "ch-run", "srun"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(program, names[i]) == 0)
            return true;
    return false;
}

/* In place, because Go reads the environment from the initial stack and would not see what setenv does. */
static void remove_entry(char *list, const char *entry)
{
    char *end = list + strlen(list);
    for (char *at = list; *at;) {
        size_t length = strcspn(at, ": "), step = length + (at[length] != '\0');
        if (length != strlen(entry) || strncmp(at, entry, length) != 0) {
            at += step;
            continue;
        }
        memmove(at, at + step, end - at - step);
        memset(end - step, 0, step);
    }
}

/* Only the task prolog's entry goes. Whoever preloads the shim by hand may have bound it into the container. */
__attribute__((constructor)) static void stay_out_of_containers(void)
{
    if (!program_invocation_short_name || !starts_containers(program_invocation_short_name))
        return;
    char *preload = getenv("LD_PRELOAD");
    const char *shim = getenv("RANKWATCH_HOST_PRELOAD");
    if (preload && shim && !switched_on("RANKWATCH_CONTAINERS"))
        remove_entry(preload, shim);
}
