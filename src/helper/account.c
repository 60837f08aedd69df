#define _GNU_SOURCE
#include "account.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 256, MAX_ENVIRONMENT_BYTES = 1 << 20, WAIT_STATUS_FIELD = 52 };
enum { MAX_DIGITS = 10, MAX_WORD = 64 };

static const char BEACON[] = "/memfd:rankwatch-beacon";

/* Those of rankwatch/sources/processes/allocation.py and launch_setting.py, and of records/launch_setting.py. */
static const char *const NUMBERS[] = {
    "OMPI_COMM_WORLD_RANK=", "OMPI_COMM_WORLD_SIZE=", "OMPI_COMM_WORLD_LOCAL_SIZE=", "PMI_RANK=", "PMI_SIZE=",
    "MPI_LOCALNRANKS=", "SLURM_PROCID=", "SLURM_STEP_NUM_TASKS=", "SLURM_CPUS_ON_NODE=", "SLURM_MEM_PER_NODE=",
    "SLURM_MEM_PER_CPU=", "SLURM_JOB_NUM_NODES=", "SLURM_JOB_ID_HET_GROUP_0=", "SLURM_HET_SIZE=", NULL,
};
static const char *const WORDS[] = {
    "OMP_NUM_THREADS=", "OPENBLAS_NUM_THREADS=", "MKL_NUM_THREADS=", "OMP_PROC_BIND=", "OMP_PLACES=", "OMPI_MCA_btl=",
    "OMPI_MCA_pml=", "UCX_TLS=", "I_MPI_FABRICS=", "MPIR_CVAR_NOLOCAL=", "MPICH_NO_LOCAL=", "GFORTRAN_UNBUFFERED_ALL=",
    "PYTHONUNBUFFERED=", "RANKWATCH_DISABLE=", "SLURM_JOB_ACCOUNT=", "PBS_ACCOUNT=", "LSB_PROJECT_NAME=", NULL,
};
/* For these, only the name is reported, and not the value. */
static const char *const NAMES[] = {
    "I_MPI_HYDRA_UUID=", "PALS_RANKID=", "FLUX_TASK_RANK=", "SLURM_JOB_ID=", "PBS_JOBID=", "LSB_JOBID=", "FLUX_JOB_ID=",
    NULL,
};
static const char DIGITS[] = "0123456789";
static const char WORD_CHARACTERS[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_-.,:^{}()";

/* Returns 0, or the error. */
static int read_text(int32_t pid, const char *name, char *text, size_t room)
{
    int file = open(proc_path(pid, name), O_RDONLY);
    if (file < 0)
        return errno;
    ssize_t size = read(file, text, room - 1);
    int error = size < 0 ? errno : 0;
    close(file);
    text[size < 0 ? 0 : size] = '\0';
    return error;
}

/* Empty if that descriptor is not open. */
static const char *target_of(int32_t pid, int descriptor)
{
    static char target[PATH_MAX];
    char name[32];
    snprintf(name, sizeof name, "fd/%d", descriptor);
    ssize_t size = readlink(proc_path(pid, name), target, sizeof target - 1);
    target[size < 0 ? 0 : size] = '\0';
    return target;
}

struct answer io_counts(int32_t pid, FILE *text)
{
    char counts[512];
    int error = read_text(pid, "io", counts, sizeof counts);
    if (!error)
        fputs(counts, text);
    return (struct answer){.error = error};
}

/* Each as "DESCRIPTOR POSITION FLAGS PATH" and a NUL. `first` is whether it has the shim's beacon. */
struct answer open_files(int32_t pid, FILE *text)
{
    DIR *folder = opendir(proc_path(pid, "fd"));
    if (!folder)
        return (struct answer){.error = errno};
    struct answer answer = {0};
    struct dirent *entry;
    for (int seen = 0; seen < MAX_DESCRIPTORS && (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        seen++;
        int descriptor = atoi(entry->d_name);
        const char *target = target_of(pid, descriptor);
        answer.first |= !strncmp(target, BEACON, sizeof BEACON - 1);
        char name[32], info[128];
        snprintf(name, sizeof name, "fdinfo/%d", descriptor);
        long long position;
        unsigned flags;
        if (target[0] == '/' && !read_text(pid, name, info, sizeof info) &&
            sscanf(info, "pos: %lld flags: %o", &position, &flags) == 2 && !(flags & O_DIRECTORY))
            fprintf(text, "%d %lld %o %s%c", descriptor, position, flags & (O_ACCMODE | O_DSYNC), target, '\0');
    }
    closedir(folder);
    return answer;
}

/* `first` is the call's number, and `second` its first argument if that is an open descriptor: any other argument, or
 * the registers that follow, would give away addresses. EBUSY says that the thread is running. */
struct answer system_call(int32_t tid, FILE *text)
{
    char line[256];
    int error = read_text(tid, "syscall", line, sizeof line);
    if (error)
        return (struct answer){.error = error};
    long long number;
    unsigned long long argument;
    if (sscanf(line, "%lld %llx", &number, &argument) != 2)
        return (struct answer){.error = EBUSY};
    const char *target = argument <= INT_MAX ? target_of(tid, (int)argument) : "";
    fprintf(text, "%.*s", target[0] == '/' ? PATH_MAX : (int)strcspn(target, ":"), target);
    return (struct answer){.first = number, .second = target[0] ? (int64_t)argument : -1};
}

/* The length of the name in the list with which the entry starts, or 0. */
static size_t listed(const char *entry, const char *const *names)
{
    for (; *names; names++)
        if (!strncmp(entry, *names, strlen(*names)))
            return strlen(*names);
    return 0;
}

static bool has_plain_value(const char *entry, const char *const *names, const char *characters, size_t longest)
{
    size_t name = listed(entry, names), value = name ? strspn(entry + name, characters) : 0;
    return value && value <= longest && !entry[name + value];
}

/* Each with a NUL after it. */
struct answer launch_variables(int32_t pid, FILE *text)
{
    FILE *file = fopen(proc_path(pid, "environ"), "r");
    if (!file)
        return (struct answer){.error = errno};
    static char entries[MAX_ENVIRONMENT_BYTES + 1];
    size_t size = fread(entries, 1, MAX_ENVIRONMENT_BYTES, file);
    fclose(file);
    entries[size] = '\0';
    for (const char *entry = entries; entry + strlen(entry) < entries + size; entry += strlen(entry) + 1)
        if (has_plain_value(entry, NUMBERS, DIGITS, MAX_DIGITS) ||
            has_plain_value(entry, WORDS, WORD_CHARACTERS, MAX_WORD))
            fprintf(text, "%s%c", entry, '\0');
        else if (listed(entry, NAMES))
            fprintf(text, "%.*s%c", (int)listed(entry, NAMES), entry, '\0');
    explicit_bzero(entries, size);
    return (struct answer){0};
}

/* Of a process that has ended, and that its parent has yet to reap. */
struct answer wait_status(int32_t pid)
{
    char line[2048];
    int error = read_text(pid, "stat", line, sizeof line);
    const char *field = error ? NULL : strrchr(line, ')');
    for (int number = 2; field && number < WAIT_STATUS_FIELD; number++)
        field = strchr(field + 1, ' ');
    return field ? (struct answer){.first = atoi(field)} : (struct answer){.error = error ? error : EINVAL};
}
