// A shape is a pattern of heap calls. With its numbers filled in by bench/harness/cliff_table.py, it is a
// cliff.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "system.h"

namespace cliffs {

inline constexpr size_t kPage = 4096;
inline constexpr size_t kMiB = 1 << 20;

// The first number is the scale: ten times that is ten times the work.
using Numbers = std::span<const size_t>;

struct Shape {
  std::string_view name;
  std::string_view parameters;  // One word for each number.
  void (*run)(Numbers);
};

using Shapes = std::vector<Shape>;
Shapes growth_shapes();
Shapes block_shapes();
Shapes thread_shapes();
Shapes limit_shapes();
Shapes system_shapes();

// Leaves what came before out of the time.
void restart_clock();
// Reports these bytes in place of the peak.
void report_bytes(uint64_t bytes);

// Ends the run as a failure unless the condition holds.
void require(bool condition, const char* what);

inline char* granted(void* block) {
  require(block != nullptr, "the heap refused a request");
  return static_cast<char*>(block);
}

// Writes to the first bytes only.
inline char* touched(void* block) {
  char* bytes = granted(block);
  bytes[0] = 1;
  return bytes;
}

inline char* make(size_t size) { return touched(try_allocate(size)); }

// Writes to every page.
inline char* make_resident(size_t size) {
  char* block = make(size);
  for (size_t offset = kPage; offset < size; offset += kPage) block[offset] = 1;
  block[size - 1] = 1;
  return block;
}

// Sizes from 16 bytes to `largest`, evenly spread and the same in every run.
inline size_t mixed_size(size_t index, size_t largest) {
  const uint64_t fraction = static_cast<uint32_t>(index * 0x9E3779B9U);
  return 16 + static_cast<size_t>(fraction * (largest - 15) >> 32);
}

template <typename Make>
std::vector<char*> make_many(size_t count, Make make_one) {
  std::vector<char*> blocks(count);
  for (size_t i = 0; i < count; ++i) blocks[i] = make_one(i);
  return blocks;
}

inline void release_all(const std::vector<char*>& blocks) {
  for (char* block : blocks) release(block);
}

// Blocks that stay until the process ends, for calls whose cost should not depend on them.
inline void make_bystanders(size_t count) {
  for (size_t i = 0; i < count; ++i) make(32);  // NOLINT(clang-analyzer-unix.Malloc)
  restart_clock();
}

}  // namespace cliffs
