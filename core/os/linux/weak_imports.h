// The library must load beside any C library, if only to step aside there. So each import that glibc 2.17's
// libc.so.6 or musl lacks is weak, and is used only where the library serves. The build includes this file in
// every source of the core and the library.
#pragma once

#include "arch/compiler.h"

// Later than glibc 2.17, or in its libdl and libpthread.
SECHEAP_WEAK_IMPORTS(
    "_dl_find_object, __libc_single_threaded, dladdr, dladdr1, dlclose, dlerror, dlopen, dlsym,"
    "pthread_getcpuclockid, pthread_key_create, pthread_setspecific, pthread_mutex_consistent,"
    "pthread_mutex_trylock, pthread_mutexattr_init, pthread_mutexattr_setrobust");
// Not in musl.
SECHEAP_WEAK_IMPORTS(
    "_IO_list_lock, _IO_list_resetlock, _IO_list_unlock, __chk_fail, __curbrk, __libc_stack_end,"
    "__libc_calloc, __libc_free, __libc_malloc, __libc_mallopt, __libc_memalign, __libc_realloc,"
    "__register_atfork, __sigaction, _r_debug");
