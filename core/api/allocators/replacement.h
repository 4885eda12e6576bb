// Decides whether a module's allocator is replaced: all of its functions, or none. The front end does the
// patching.
#pragma once

#include <span>

#include "base/text.h"

namespace secheap::allocators {

struct Patch {
  const char* name;
  void** original;  // Holds the function, and afterwards the way to its own code.
  void* replacement;
};

inline constexpr size_t kMaxPatches = 120;

// A module of the process.
class LoadedModule {
 public:
  using Test = bool (*)(const void* context, const char* name);

  // Null unless the module itself has a function of that name.
  [[nodiscard]] virtual void* find(const char* name) const = 0;
  // The first name of a function that passes the test, or null.
  [[nodiscard]] virtual const char* find_name(Test test, const void* context) const = 0;
  [[nodiscard]] virtual bool is_program() const = 0;
  // All or none. False comes with the cause.
  virtual bool apply(std::span<const Patch> patches, TextWriter& cause) const = 0;

 protected:
  ~LoadedModule() = default;
};

struct Outcome {
  bool has_allocator = false;
  bool is_served = false;
  bool serves_malloc = false;  // The module's own function of that name.
};

// Replaces what the module has, if the options say so, and otherwise tells `status`. One thread at a time.
Outcome inspect(const LoadedModule& module);

// For a module that is being unloaded. `revert` gets the patches that were applied to it.
void forget(const LoadedModule& module, void (*revert)(std::span<const Patch> patches));

// For a process whose other threads are about to be killed: no handler enters the heap any more.
void stop_serving();

}  // namespace secheap::allocators
