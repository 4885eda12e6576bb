#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "api/allocators/table.h"
#include "common/records.h"

namespace secheap {
namespace {

// A text that an allocator holds even when it is linked in and stripped, and that its mere users do not.
struct Signature {
  std::string_view text;
  std::string_view allocator;
  uint64_t served_as = 0;  // Bits by AllocatorId.
};

constexpr Signature kSignatures[] = {
    {"partition_alloc", "Chromium's PartitionAlloc"},
    {"allocation_site_pretenuring", "V8's heap"},
    {"runtime.mallocgc", "Go's heap"},
    {"Native memory allocation ", "Java's heap"},
    {"<jemalloc>: ", "jemalloc", 1U << allocators::kJemalloc | 1U << allocators::kFirefox},
    {"Tcmalloc page size", "tcmalloc", 1U << allocators::kTcmalloc},
    // Python has a mimalloc that it seldom uses. The process itself tells of Python's pools.
    {"pymalloc_debug", ""},
    {"mimalloc: ", "mimalloc", 1U << allocators::kMimalloc},
};

// Each signature has this in it, so one search finds them all.
constexpr std::string_view kStem = "alloc";
constexpr size_t kLongestSignature = 32;
static_assert(std::ranges::all_of(kSignatures, [](const Signature& signature) {
  return signature.text.find(kStem) != std::string_view::npos && signature.text.size() <= kLongestSignature;
}));

// The first in the table that the file holds, or the table's end.
const Signature* signature_in(const fs::path& path) {
  constexpr size_t kMostPieces = 2048;
  const std::boyer_moore_horspool_searcher searcher(kStem.begin(), kStem.end());
  const Signature* found = std::end(kSignatures);
  std::ifstream file(path, std::ios::binary);
  std::string piece(256 * kKiB, '\0');
  for (size_t count = 0; count < kMostPieces && file && found != kSignatures; ++count) {
    // The pieces overlap.
    std::copy(piece.end() - kLongestSignature, piece.end(), piece.begin());
    file.read(&piece[kLongestSignature], static_cast<std::streamsize>(piece.size() - kLongestSignature));
    const std::string_view text(piece.data(), kLongestSignature + static_cast<size_t>(file.gcount()));
    for (auto at = text.begin(); (at = std::search(at, text.end(), searcher)) != text.end(); ++at) {
      const auto place = static_cast<size_t>(at - text.begin());
      const auto around = text.substr(place - smaller(place, kLongestSignature), 2 * kLongestSignature);
      found = std::find_if(kSignatures, found, [around](const Signature& signature) {
        return around.find(signature.text) != std::string_view::npos;
      });
    }
  }
  return found;
}

std::string note_on_modules(const ProcessStatus& status) {
  static std::map<std::string, const Signature*> known;
  uint64_t served = status.served_families;
  std::string note;
  for_each_loaded_file(status.process.key.pid, [&](const LoadedFile& file) {
    // This command holds every signature.
    if (!note.empty() || file.name == "secheap" || file.name == "secheap.exe") return;
    const Signature*& signature = known[file.identity];
    if (signature == nullptr) signature = signature_in(file.path);
    if (signature == std::end(kSignatures) || signature->allocator.empty()) return;
    // One copy of an allocator is served at most.
    if (const uint64_t both = served & signature->served_as; both != 0) {
      served -= std::bit_floor(both);
    } else {
      note = fmt::format("it has {}, in {}", signature->allocator, file.name);
    }
  });
  return note;
}

// Zero unless it is much, both in itself and beside what SecHeap serves.
uint64_t bypassing_bytes(const MemoryByArea& used, const ProcessStatus& status) {
  uint64_t served = 0;
  uint64_t bypassing = 0;
  for (const os::Area area : {os::Area::kSystem, os::Area::kZones}) {
    const auto at = static_cast<size_t>(area);
    const uint64_t own = smaller(used[at], status.own_memory[at]);
    served += own;
    bypassing += used[at] - own;
  }
  return bypassing < larger(kLeastBypass, served / 4) ? 0 : bypassing;
}

std::string note_on_memory(const ProcessStatus& status) {
  const MemoryByArea used = private_data_of(status);
  if (bypassing_bytes(used, status) == 0) return {};
  // The heap may have grown since its record was read.
  for (const FoundRecord& found : find_records()) {
    const auto now = found.process.key.pid == status.process.key.pid ? decode(found) : std::nullopt;
    if (const uint64_t bytes = now && now->profile ? bypassing_bytes(used, *now) : 0; bytes != 0)
      return fmt::format("at least {} MiB of its memory bypass SecHeap", bytes / kMiB);
  }
  return {};
}

}  // namespace

void look_for_private_allocator(ProcessStatus& status) {
  if (!status.profile || status.reason == Reason::kPrivateAllocator) return;
  const bool counts_its_memory = status.own_memory != MemoryByArea{};
  // Without the counts, nothing says which allocator has been replaced.
  if (!counts_its_memory && status.overrides.contains("private_allocators")) return;
  std::string note = note_on_modules(status);
  if (note.empty() && counts_its_memory) note = note_on_memory(status);
  if (note.empty()) return;
  status.reason = Reason::kPrivateAllocator;
  status.note = note;
}

}  // namespace secheap
