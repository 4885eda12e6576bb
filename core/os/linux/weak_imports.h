// The library must load beside any C library, if only to step aside there. So each import that glibc 2.17's
// libc.so.6 or musl lacks is weak, and is used only where the library serves. The build includes this file in
// every source of the core and the library.
#pragma once

// Later than glibc 2.17, or in its libdl and libpthread.
asm(".weak _dl_find_object, __libc_single_threaded, dladdr, dladdr1, dlclose, dlerror, dlopen, dlsym;"
    ".weak pthread_getcpuclockid, pthread_key_create, pthread_setspecific, pthread_mutex_consistent;"
    ".weak pthread_mutex_trylock, pthread_mutexattr_init, pthread_mutexattr_setrobust");
// Not in musl.
asm(".weak _IO_list_lock, _IO_list_resetlock, _IO_list_unlock, __chk_fail, __curbrk, __libc_stack_end;"
    ".weak __libc_calloc, __libc_free, __libc_malloc, __libc_mallopt, __libc_memalign, __libc_realloc;"
    ".weak __register_atfork, __sigaction, _r_debug");
