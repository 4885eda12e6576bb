#include "report/scratch.h"

#include <atomic>
#include <new>

#include "os/pages.h"

namespace secheap {
namespace {

constexpr size_t kMappedSize = align_up(sizeof(Buffers), os::kGranule);

alignas(Buffers) constinit char spare[sizeof(Buffers)] = {};
constinit std::atomic<bool> spare_taken{false};

}  // namespace

Scratch::Scratch() {
  char* room = spare_taken.exchange(true, std::memory_order_acquire) ? os::map(kMappedSize) : spare;
  if (room != nullptr) buffers_ = new (room) Buffers;
}

Scratch::~Scratch() {
  if (address_of(buffers_) == address_of(spare)) {
    spare_taken.store(false, std::memory_order_release);
  } else if (buffers_ != nullptr) {
    os::release(buffers_, kMappedSize);
  }
}

}  // namespace secheap
