/* Under `rankwatch run`, the first rank on each other node starts a helper there, which takes the daemon's place. */
#pragma once
#include <stdbool.h>
#include <sys/un.h>

/* False if this rank needs none. Otherwise it gives the helper's address, which names no file and so leaves none. */
bool helper_start(struct sockaddr_un *address);
