/* Runs serial_stubs.c, wherever that was linked: on a thread, in a child, and by itself. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int run(void);

static void *print_run(void *unused)
{
    dprintf(STDOUT_FILENO, "%d\n", run());
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, print_run, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0)
        return print_run(NULL) != NULL;
    wait(NULL);
    print_run(NULL);
    return 7;
}
