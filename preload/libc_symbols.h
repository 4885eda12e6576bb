// Libraries' own tables of symbols, for what dlsym cannot do.
#pragma once

#include <link.h>

#include <cstdint>

namespace secheap::preload {

// Whether the C library is glibc 2.35 or later. Beside any other, this library only passes calls on, and must
// use none of the imports in os/linux/weak_imports.h.
bool can_serve();
// The 36 of glibc 2.36, and 0 for another C library.
unsigned find_glibc_release();

// Null if it is not among the program's libraries, as after dlmopen.
const link_map* own_library();
// Zero if the library has no such entry.
uintptr_t dynamic_address(const link_map& library, Elf64_Sxword tag);
// Some linkers put the symbols in one segment with code, which must never be writable.
bool is_read_only_data(const link_map& library, const void* address);

// The function of that name in the first library after this one that has any, or null. Unlike dlsym, this
// exists beside every C library, and never allocates. `wants_old` prefers a version that is not the default.
void* find_in_later_library(const char* name, bool wants_old = false);
// dlsym's RTLD_NEXT, where there is one that can be used.
void* find_next(const char* name);

// glibc's definition, whatever other libraries define. Null if it has none.
void* find_in_libc(const char* name);

// Whether the address lies in glibc.
bool is_in_libc(const void* address);

// A plugin loaded with RTLD_DEEPBIND finds glibc's free before ours, and would give it SecHeap's blocks, such
// as strdup's. This points glibc's symbols for the functions that take a block at ours. What such a plugin
// allocates is still glibc's, which they accept.
void serve_deep_bound_plugins();

// Whether calls of the named function reach this library, and not a definition of the program's own.
bool is_ours(const char* symbol);

}  // namespace secheap::preload
