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

bool end_careful_copy(const void* address, void* context) {
  auto& registers = *static_cast<arch::Context*>(context);
  const char* to = destination.load(std::memory_order_relaxed);
  if (to == nullptr || arch::copy_destination(registers) - address_of(to) >= kPageSize ||
      address_of(address) / kPageSize != arch::copy_source(registers) / kPageSize)
    return false;
  destination.store(nullptr, std::memory_order_relaxed);
  arch::abandon_copy(registers);
  return true;
}

}  // namespace secheap::os
