// Memory that is mapped at many addresses at once, in addresses that stay reserved for good.
// No call changes errno or the last error.
#pragma once

#include <cstddef>
#include <cstdint>

namespace secheap::os {

// Zeroed memory that views can show. On Linux it is a shared anonymous mapping, which needs no descriptor and
// no file system. On Windows it is the handle of a section.
using Backing = void*;

// Null when memory has run out.
Backing create_backing(size_t size);
void destroy_backing(Backing backing, size_t size);

// Reserves exactly this range, or nothing.
[[nodiscard]] bool reserve_at(char* start, size_t size);
// Makes the first `size` bytes of a reservation a reservation of their own.
[[nodiscard]] bool split_reservation(char* start, size_t size, size_t total);

// These take the place of a whole reservation. The pages are accessible. After a failure the range is fit for
// retire_range() alone.
[[nodiscard]] bool map_view(Backing backing, char* start, size_t size);
// Private pages, which are not counted against memory until they are used.
[[nodiscard]] bool map_private_view(char* start, size_t size);

// Turns views and reservations into one bare reservation, and so gives back their memory and page tables.
void retire_range(char* start, size_t size);
// Opens a closed page of a view or a reservation, as zeros that nothing else shares. Under Wine a view's page
// stays shared, and keeps what it holds.
[[nodiscard]] bool open_blank_page(char* page);

// Whether light guards work in views. Some kernels have them for private memory alone.
bool views_take_light_guards();
[[nodiscard]] bool remove_light_guards(char* start, size_t size);
// A hint for a view that has no guards yet: its memory will be mapped and closed again very often.
void consolidate_view(Backing backing, char* start, size_t size);

// Whether the child of a fork inherits the range.
void set_inherited(char* start, size_t size, bool inherited);

// How many mappings the process may have.
size_t mapping_limit();

}  // namespace secheap::os
