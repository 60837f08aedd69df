/* Has no MPI of its own. Opens each argument with local scope, and calls its `run`. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        int (*run)(void) = dlsym(dlopen(argv[i], RTLD_NOW | RTLD_LOCAL), "run");
        printf("%d\n", run());
    }
}
