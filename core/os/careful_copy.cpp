#include "os/careful_copy.h"

#include <atomic>

#include "base/bits.h"
#include "os/pages.h"

#ifdef _MSC_VER
#include <intrin.h>
#endif

namespace secheap::os {
namespace {

// Null between copies, and after a fault. No other thread has a reason to point there.
constinit std::atomic<char*> destination{nullptr};

}  // namespace

bool copy_carefully(char* to, const char* from, size_t size) {
  destination.store(to, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
#ifdef _MSC_VER
  __movsb(reinterpret_cast<unsigned char*>(to), reinterpret_cast<const unsigned char*>(from), size);
#else
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
#endif
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const bool is_whole = destination.load(std::memory_order_relaxed) != nullptr;
  destination.store(nullptr, std::memory_order_relaxed);
  return is_whole;
}

bool end_careful_copy(const void* address, const void* source_register, const void* destination_register) {
  const char* to = destination.load(std::memory_order_relaxed);
  if (to == nullptr || address_of(destination_register) - address_of(to) >= kPageSize ||
      address_of(address) / kPageSize != address_of(source_register) / kPageSize)
    return false;
  destination.store(nullptr, std::memory_order_relaxed);
  return true;
}

}  // namespace secheap::os
