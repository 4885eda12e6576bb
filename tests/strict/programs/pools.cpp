// The C interface for a program's own pools.
#include <secheap/secheap.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "scenario.h"

namespace secheap::test {
namespace {

using Slot = std::array<char, 48>;

char* wrap(secheap_pool* pool, Slot& slot) {
  return static_cast<char*>(secheap_pool_wrap(pool, &slot, sizeof slot, 0));
}

void round_trips(size_t count, size_t /*unused*/) {
  secheap_pool* pool = secheap_pool_create();
  std::vector<Slot> slots(count, Slot{'o'});
  std::vector<std::pair<char*, Slot*>> lent;
  lent.reserve(count);
  for (Slot& slot : slots) lent.emplace_back(wrap(pool, slot), &slot);
  std::ranges::shuffle(lent, std::minstd_rand(1));  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const auto& [block, slot] : lent) {
    require(block[0] == 'o');
    block[47] = 'n';
    require(secheap_pool_unwrap(pool, block) == slot && slot->back() == 'n');
  }
  void* aligned = secheap_pool_wrap(pool, nullptr, 10, 256);
  require(aligned != nullptr && reinterpret_cast<uintptr_t>(aligned) % 256 == 0);
  require(secheap_pool_wrap(pool, nullptr, 10, 24) == nullptr &&
          secheap_pool_unwrap(pool, nullptr) == nullptr);
  secheap_pool_destroy(pool);
  require(secheap_usable_size(aligned) == 0);
  secheap_pool_destroy(nullptr);
}

template <void (*kMisuse)(secheap_pool*, char*)>
void with_block(size_t /*unused*/, size_t /*unused*/) {
  static Slot slot;
  secheap_pool* pool = secheap_pool_create();
  kMisuse(pool, wrap(pool, slot));
}

void read_after_reuse(secheap_pool* pool, char* block) {
  wrap(pool, *static_cast<Slot*>(secheap_pool_unwrap(pool, block)));
  load(block);
}

void read_after_reset(secheap_pool* pool, char* block) {
  secheap_pool_reset(pool);
  load(block);
}

void unwrap_twice(secheap_pool* pool, char* block) {
  secheap_pool_unwrap(pool, block);
  secheap_pool_unwrap(pool, block);
}

void overflow(secheap_pool* pool, char* block) {
  store(block + sizeof(Slot), 0);
  secheap_pool_unwrap(pool, block);
}

void unwrap_interior(secheap_pool* pool, char* block) { secheap_pool_unwrap(pool, block + 16); }
void unwrap_elsewhere(secheap_pool* /*pool*/, char* block) {
  secheap_pool_unwrap(secheap_pool_create(), block);
}

}  // namespace
}  // namespace secheap::test

int main(int argc, char** argv) {
  using namespace secheap::test;  // NOLINT(google-build-using-namespace)
  return run_scenario(argc, argv,
                      {{"round-trips", round_trips},
                       {"read", with_block<read_after_reuse>},
                       {"reset", with_block<read_after_reset>},
                       {"twice", with_block<unwrap_twice>},
                       {"overflow", with_block<overflow>},
                       {"interior", with_block<unwrap_interior>},
                       {"elsewhere", with_block<unwrap_elsewhere>}});
}
