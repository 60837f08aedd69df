/* glibc 2.34 moved these functions into libc. A reference with a version also names the file that must define it, so
 * only one without a version loads on both sides of that move. Every file that calls one includes this header. */
#pragma once
#include <dlfcn.h>
#include <pthread.h>

#define ANY_VERSION(name) __asm__(".symver " #name "," #name "@");

ANY_VERSION(dlopen)
ANY_VERSION(dlclose)
ANY_VERSION(dlsym)
ANY_VERSION(dlerror)
ANY_VERSION(pthread_key_create)
ANY_VERSION(pthread_setspecific)
ANY_VERSION(pthread_mutex_trylock)
