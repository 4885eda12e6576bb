#include "os/metadata.h"

#include <algorithm>
#include <span>

#include "base/bits.h"
#include "base/vector.h"
#include "os/lock.h"
#include "os/pages.h"
#include "os/placement.h"

namespace secheap::os {
namespace {

// Areas start small, since their addresses count against a limit on locked memory.
constexpr size_t kFirstAreaSize = 512 * kKiB;
constexpr size_t kLargestAreaSize = kIs64Bit ? 8 * kMiB : 2 * kMiB;
constexpr size_t kCommitStep = 256 * kKiB;
constexpr size_t kLargestShared = 256 * kKiB;  // Larger pieces are mapped alone.

struct FreePiece {
  FreePiece* next;
};

// Sizes are whole cache lines, rounded to three leading bits: at most a quarter is wasted.
struct PieceClass {
  size_t index;
  size_t size;
};

constexpr PieceClass class_for(size_t size) {
  const size_t lines = (larger<size_t>(size, 1) - 1) / kCacheLine;
  const auto shift = static_cast<size_t>(std::bit_width(lines | 7) - 3);
  return {4 * shift + (lines >> shift), (((lines >> shift) + 1) << shift) * kCacheLine};
}

constinit RankedMutex<Rank::kMetadata> mutex;
constinit FreePiece* free_pieces[class_for(kLargestShared).index + 1]{};
constinit char* cursor = nullptr;
constinit char* committed_end = nullptr;
constinit char* area_end = nullptr;
constinit size_t area_size = kFirstAreaSize;

struct Reservation {
  std::atomic<const char*> start;  // Null if the entry is vacant.
  std::atomic<size_t> size;
};

constinit Reservation reservations[2048]{};
constinit std::atomic<size_t> reservations_used{0};

char* reserve_for_metadata(size_t size) {
  char* start = reserve_in(Zone::kMetadata, size);
  for (size_t at = 0; start != nullptr && at < std::size(reservations); ++at) {
    if (const char* vacant = nullptr; !reservations[at].start.compare_exchange_strong(vacant, start))
      continue;
    reservations[at].size = size;
    for (size_t used = reservations_used;
         used <= at && !reservations_used.compare_exchange_weak(used, at + 1);) {
    }
    break;
  }
  return start;
}

void release_reservation(char* start, size_t size) {
  for (Reservation& entry : std::span(reservations, reservations_used)) {
    if (entry.start != start) continue;
    entry.size = 0;
    entry.start = nullptr;
  }
  release(start, size);
}

size_t fenced_size(size_t size) { return align_up(size + 2 * kPageSize, kGranule); }

void* map_alone(size_t size) {
  char* start = reserve_for_metadata(fenced_size(size));
  if (start == nullptr) return nullptr;
  if (commit(start + kPageSize, align_up(size, kPageSize))) return start + kPageSize;
  release_reservation(start, fenced_size(size));
  return nullptr;
}

void* carve(size_t size) {
  if (static_cast<size_t>(area_end - cursor) < size) {
    char* area = reserve_for_metadata(area_size);
    if (area == nullptr) return nullptr;
    cursor = committed_end = area + kPageSize;
    area_end = area + area_size - kPageSize;
    area_size = smaller(2 * area_size, kLargestAreaSize);
  }
  while (cursor + size > committed_end) {
    const size_t step = smaller(kCommitStep, static_cast<size_t>(area_end - committed_end));
    if (!commit(committed_end, step)) return nullptr;
    committed_end += step;
  }
  cursor += size;
  return cursor - size;
}

}  // namespace

void* allocate_metadata(size_t size) {
  if (size > kLargestShared) return map_alone(size);
  const PieceClass piece_class = class_for(size);
  const Lock lock(mutex);
  FreePiece* piece = free_pieces[piece_class.index];
  // The spare line keeps the headers of equal pieces from competing for one set of the cache.
  if (piece == nullptr) return carve(piece_class.size + kCacheLine);
  free_pieces[piece_class.index] = piece->next;
  piece->next = nullptr;
  return piece;
}

void free_metadata(void* memory, size_t size, bool give_back) {
  if (size > kLargestShared) {
    release_reservation(static_cast<char*>(memory) - kPageSize, fenced_size(size));
    return;
  }
  (give_back ? zero_and_discard : wipe)(static_cast<char*>(memory), size);
  FreePiece*& list = free_pieces[class_for(size).index];
  const Lock lock(mutex);
  list = new (memory) FreePiece{list};
}

bool metadata_is_busy() { return mutex.is_held() || placement_is_busy(); }

bool is_metadata(const char* from, const char* to) {
  return std::ranges::any_of(std::span(reservations, reservations_used), [=](const Reservation& entry) {
    const uintptr_t start = address_of(entry.start.load());
    return start != 0 && start <= address_of(from) && address_of(to) - start <= entry.size;
  });
}

void metadata_at_fork(ForkStep step) { hold_across_fork(mutex, step); }

}  // namespace secheap::os
