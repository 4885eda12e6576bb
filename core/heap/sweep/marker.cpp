#include "heap/sweep/marker.h"

#include <span>

#include "heap/slots/bag.h"
#include "os/careful_copy.h"

namespace secheap::heap {

// Most words are no pointers, and which are is hard to predict. So they are first sifted without a branch.
void Marker::read(const char* from, const char* to, const char* origin) {
  constexpr size_t kAhead = 2 * os::kPageSize;
  const auto* word = reinterpret_cast<const uintptr_t*>(align_up(from, sizeof(uintptr_t)));
  const auto* end = reinterpret_cast<const uintptr_t*>(align_down(to, sizeof(uintptr_t)));
  bytes_read_ += static_cast<size_t>(to - from);
  for (size_t step = 0; word < end; word += step) {
    step = smaller(static_cast<size_t>(end - word), kWordsInPage);
    count_ += sift_words(word, step, suspects_, found_ + count_, origin + kAhead);
    origin += step * sizeof *word;
    if (count_ >= kWordsInPage) flush();
  }
}

void Marker::read_carefully(const char* from, const char* to) {
  from = align_up(from, sizeof(uintptr_t));
  for (size_t size = 0; from < to; from += size) {
    size = smaller(static_cast<size_t>(to - from), os::kPageSize - address_of(from) % os::kPageSize);
    if (os::copy_carefully(page_, from, size)) read(page_, page_ + size, from);
  }
}

void Marker::flush() {
  for (const uintptr_t word : std::span(found_, std::exchange(count_, 0))) {
    const char* address = pointer_to(word);
    Region* region = page_map.find(address);
    if (region == nullptr) continue;
    region->is_bag() ? static_cast<Bag*>(region)->pin(address) : region->pin(address);
  }
}

}  // namespace secheap::heap
