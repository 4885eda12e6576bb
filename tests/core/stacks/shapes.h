// Functions with frames of many shapes. Each calls `next(argument)` once.
#pragma once

namespace secheap::test {

using Next = void (*)(void*);

struct Shape {
  const char* name;
  void (*call)(Next next, void* argument);
  bool is_plain;  // A cached rule can describe every frame of it.
};

// The library exports `shapes`, of this type. The list ends with a null name.
using ListShapes = const Shape* (*)();

}  // namespace secheap::test
