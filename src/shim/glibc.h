/* glibc 2.34 moved these functions into libc under a new version. Asking for their first version lets a library
 * built today load on glibc 2.17. Every file that calls one includes this header. */
#pragma once
#include <dlfcn.h>
#include <pthread.h>

#if defined(__GLIBC__) && defined(__x86_64__)
#define FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5");
#elif defined(__GLIBC__) && (defined(__aarch64__) || (defined(__powerpc64__) && defined(__LITTLE_ENDIAN__)))
#define FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.17");
#else
#define FIRST_VERSION(name)
#endif

FIRST_VERSION(dlopen)
FIRST_VERSION(dlclose)
FIRST_VERSION(dlsym)
FIRST_VERSION(dlerror)
FIRST_VERSION(pthread_key_create)
FIRST_VERSION(pthread_setspecific)
FIRST_VERSION(pthread_mutex_trylock)
