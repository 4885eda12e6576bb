// Libraries' own tables of symbols, for what dlsym cannot do.
#pragma once

#include <link.h>

#include <cstdint>
#include <string_view>

namespace secheap::preload {

// Null if it is not among the program's libraries, as after dlmopen.
const link_map* own_library();
// Zero if the library has no such entry.
uintptr_t dynamic_address(const link_map& library, Elf64_Sxword tag);
// Some linkers put the symbols in one segment with code, which must never be writable.
bool is_read_only_data(const link_map& library, const void* address);

// False only if no library after this one defines the name. A dlsym that fails is slow, and allocates.
bool may_be_defined_later(std::string_view name);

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
