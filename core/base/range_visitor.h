#pragma once

#include <concepts>

namespace secheap {

// Refers to a function that takes the bounds of some memory, for calls that cannot be templates.
class RangeVisitor {
 public:
  template <std::invocable<const char*, const char*> Visit>
  RangeVisitor(const Visit& visit)
      : visit_(&visit), call_([](const void* own, const char* from, const char* to) {
          (*static_cast<const Visit*>(own))(from, to);
        }) {}

  // An empty range is passed over.
  void operator()(const char* from, const char* to) const {
    if (from < to) call_(visit_, from, to);
  }

 private:
  const void* visit_;
  void (*call_)(const void*, const char*, const char*);
};

}  // namespace secheap
