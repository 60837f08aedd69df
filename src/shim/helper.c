#include "helper.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hash.h"
#include "identity.h"
#include "settings.h"

enum { LISTENER = 3, BACKLOG = 4096 };

/* Unlike fork, it runs none of the program's handlers. With no signal, the child's end is not seen by the program. */
static long bare_fork(int signal_at_exit)
{
    return syscall(SYS_clone, signal_at_exit, 0, 0, 0, 0);
}

/* It keeps nothing of the rank's: not the pipes that the launcher waits on, nor its core, session or signal mask. */
static void become_helper(int listener, char *python)
{
    setsid();
    int moved = fcntl(listener, F_DUPFD, LISTENER + 1), null = open("/dev/null", O_RDWR);
    for (int stream = 0; stream < LISTENER - switched_on("RANKWATCH_DEBUG"); stream++)
        dup2(null, stream);
    dup2(moved, LISTENER); /* the helper closes those above */
    cpu_set_t cores;
    long bytes = syscall(SYS_sched_getaffinity, identity.launcher, sizeof cores, &cores);
    if (bytes > 0)
        syscall(SYS_sched_setaffinity, 0, bytes, &cores);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){0}, NULL, sizeof(uint64_t));
    char *command[] = {"/usr/bin/env", "-u", "LD_PRELOAD", "RANKWATCH_IS_HELPER=1",
                       python, "-P", "-m", "rankwatch.launch.helper", NULL};
    execv(command[0], command);
}

static void spawn(int listener, char *python)
{
    long child = bare_fork(0);
    if (child == 0) {
        if (bare_fork(SIGCHLD) == 0)
            become_helper(listener, python);
        _exit(0);
    }
    if (child > 0)
        waitpid(child, NULL, __WCLONE);
}

bool helper_start(struct sockaddr_un *address)
{
    char *python = getenv("RANKWATCH_PYTHON"), *home = getenv("RANKWATCH_HOME"), *own = getenv("RANKWATCH_SOCKET");
    struct utsname node;
    if (!python || !home || !own || uname(&node) != 0 || strcmp(node.nodename, home) == 0)
        return false;
    if (access(python, X_OK) != 0) { /* a container on the first node may have a name of its own */
        debug("cannot start a helper here, since %s is missing", python);
        return false;
    }
    /* RANKWATCH_SOCKET has a random name, so no other user can take this one first. */
    uint64_t name = hash_text(hash_text(hash_text(0, own), node.nodename), identity.run);
    snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "rankwatch-%016llx", (unsigned long long)name);

    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)address, sizeof *address) == 0 && listen(listener, BACKLOG) == 0)
        spawn(listener, python);
    if (listener >= 0)
        close(listener);
    return true;
}
