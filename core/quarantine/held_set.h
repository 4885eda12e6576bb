// Which blocks of native heaps are in a quarantine: one bit for every 16 bytes, out of band, without a lock.
#pragma once

#include <cstdint>

namespace secheap::held_set {

enum class Insertion : uint8_t { kAdded, kAlreadyThere, kNoMemory };

void start();
Insertion insert(const void* block);
void erase(const void* block);
bool contains(const void* block);

}  // namespace secheap::held_set
