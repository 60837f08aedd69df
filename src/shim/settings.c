#include "settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool switched_on(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

void debug(const char *format, ...)
{
    /* Read once, because the program may be changing its environment on another thread later on. */
    static _Atomic int wanted = -1;
    if (wanted < 0)
        wanted = switched_on("RANKWATCH_DEBUG");
    if (!wanted)
        return;
    char line[256];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    dprintf(STDERR_FILENO, "rankwatch[%d]: %s\n", getpid(), line);
}

/* AddressSanitizer ends a program in which it is not the first library. Open MPI cannot bring ASAN_OPTIONS to other
 * nodes, because it garbles a value that holds `=`. A program's own function of this name comes first. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
