#include "os/careful_copy.h"

#include <atomic>

#include "arch/abi.h"
#include "os/pages.h"

namespace secheap::os {
namespace {

// Null between copies, and after a fault. No other thread has a reason to point there.
constinit std::atomic<char*> destination{nullptr};

}  // namespace

bool copy_carefully(char* to, const char* from, size_t size) {
  destination.store(to, std::memory_order_relaxed);
  arch::compiler_fence();
  arch::copy_bytes(to, from, size);
  arch::compiler_fence();
  const bool is_whole = destination.load(std::memory_order_relaxed) != nullptr;
  destination.store(nullptr, std::memory_order_relaxed);
  return is_whole;
}

bool end_careful_copy(const void* address, const void* source, const void* to_now) {
  const char* to = destination.load(std::memory_order_relaxed);
  if (to == nullptr || address_of(to_now) - address_of(to) >= kPageSize ||
      address_of(address) / kPageSize != address_of(source) / kPageSize)
    return false;
  destination.store(nullptr, std::memory_order_relaxed);
  return true;
}

bool end_careful_copy(const void* address, void* context) {
  auto& registers = *static_cast<arch::Context*>(context);
  if (!end_careful_copy(address, pointer_to(arch::copy_source(registers)),
                        pointer_to(arch::copy_destination(registers))))
    return false;
  arch::abandon_copy(registers);
  return true;
}

}  // namespace secheap::os
