/* The switches in the environment. */
#pragma once
#include <stdbool.h>

/* Set, not empty and not "0". */
bool switched_on(const char *variable);

/* One line on stderr, if RANKWATCH_DEBUG is on. */
__attribute__((format(printf, 1, 2))) void debug(const char *format, ...);
