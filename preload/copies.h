// glibc's own copy and fill, behind the bounded ones that this library exports.
#pragma once

#include <cstddef>

#include "os/pages.h"

namespace secheap::preload {

// These serve until glibc's have been looked up.
void* early_move(void* to, const void* from, size_t size);
void* early_fill(void* to, int value, size_t size);

struct Copies {
  void* (*move)(void*, const void*, size_t) = early_move;
  void* (*fill)(void*, int, size_t) = early_fill;
  bool bounded = false;
};

inline constinit os::Sealed<Copies> copies{};

void resolve_copies();

}  // namespace secheap::preload
