// Every replaceable operator new and delete. This library has no C++ runtime, so the program's own does what
// needs one: calling the new-handler, throwing and catching.
#include <dlfcn.h>

#include <initializer_list>
#include <new>

#include "heap/front/heap.h"
#include "os/system.h"
#include "preload/heaps.h"
#include "preload/parts.h"
#include "preload/process.h"
#include "preload/symbols.h"
#include "report/report.h"

namespace secheap::preload {
namespace {

using Align = std::align_val_t;
using Nothrow = const std::nothrow_t&;

// clang-format off
constexpr const char* kNames[] = {
    "_Znwm", "_ZnwmRKSt9nothrow_t", "_ZnwmSt11align_val_t", "_ZnwmSt11align_val_tRKSt9nothrow_t",
    "_Znam", "_ZnamRKSt9nothrow_t", "_ZnamSt11align_val_t", "_ZnamSt11align_val_tRKSt9nothrow_t",
    "_ZdlPv", "_ZdlPvm", "_ZdlPvRKSt9nothrow_t",
    "_ZdlPvSt11align_val_t", "_ZdlPvmSt11align_val_t", "_ZdlPvSt11align_val_tRKSt9nothrow_t",
    "_ZdaPv", "_ZdaPvm", "_ZdaPvRKSt9nothrow_t",
    "_ZdaPvSt11align_val_t", "_ZdaPvmSt11align_val_t", "_ZdaPvSt11align_val_tRKSt9nothrow_t",
};
// clang-format on
constexpr size_t kOperatorCount = std::size(kNames);

struct Routing {
  // The standard has each form call a simpler one, and so reach the program's replacement. If there is any,
  // the runtime's own definitions, which do just that, stand here and take every call.
  void* runtime[kOperatorCount];
  Owner family_mask;
};

constinit os::Sealed<Routing> routing{};

// The runtime may have come with a plugin, outside the global scope.
void* find_in_runtime(const char* name) {
  void* found = dlsym(RTLD_NEXT, name);
  for (const char* library : {"libstdc++.so.6", "libc++.so.1"}) {
    if (void* handle = found == nullptr ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : nullptr) {
      found = dlsym(handle, name);
      dlclose(handle);
    }
  }
  return found;
}

// A plugin may have its runtime linked in.
void* find_for_caller(const char* name, const void* caller) {
  void* found = find_in_runtime(name);
  Dl_info module{};
  if (found != nullptr || dladdr(caller, &module) == 0) return found;
  if (void* handle = dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {
    found = dlsym(handle, name);
    dlclose(handle);
  }
  return found == dlsym(RTLD_DEFAULT, name) ? nullptr : found;
}

constexpr size_t alignment_in() { return 0; }
constexpr size_t alignment_in(Nothrow /*tag*/) { return 0; }
constexpr size_t alignment_in(Align alignment, Nothrow /*tag*/ = std::nothrow_t{}) {
  return static_cast<size_t>(alignment);
}

SECHEAP_INLINE void* try_allocate(size_t size, size_t alignment, Family family) {
  const Owner owner = family & routing.value.family_mask;
  if (alignment <= kMinAlignment) return allocate(size, owner);
  return allocate_aligned(size, std::bit_ceil(alignment), owner);
}

template <size_t kIndex, class... Extra>
SECHEAP_COLD void* recover(const void* caller, Family family, size_t size, Extra... extra) {
  constexpr bool kMayReturnNull = kIndex % 2 == 1;
  auto* from_runtime = reinterpret_cast<void* (*)(size_t, Extra...)>(find_for_caller(kNames[kIndex], caller));
  if (from_runtime == nullptr && !kMayReturnNull) {
    warn("operator new has run out of memory, and no C++ runtime is there to throw std::bad_alloc");
    os::terminate();
  }
  for (;;) {
    void* block = from_runtime == nullptr ? nullptr : from_runtime(size, extra...);
    const bool tagged = routing.value.family_mask != 0 || active_options().check_sized_delete != 0;
    if (block == nullptr || !tagged) return block;
    // The new-handler made room, but the runtime's block is of another family, and maybe of another size.
    deallocate(block, heap::find(block).owner);
    if (void* own = try_allocate(size, alignment_in(extra...), family)) return own;
  }
}

template <size_t kIndex, class... Extra>
SECHEAP_INLINE void* new_block(size_t size, Extra... extra) {
  if (void* runtime = routing.value.runtime[kIndex]) [[unlikely]] {
    return reinterpret_cast<void* (*)(size_t, Extra...)>(runtime)(size, extra...);
  }
  constexpr Family kFamily = kIndex < 4 ? kNew : kNewArray;
  void* block = try_allocate(size, alignment_in(extra...), kFamily);
  return block != nullptr ? block
                          : recover<kIndex, Extra...>(__builtin_return_address(0), kFamily, size, extra...);
}

template <size_t kIndex, class... Extra>
SECHEAP_INLINE void delete_block(void* block, Extra... extra) {
  if (void* runtime = routing.value.runtime[kIndex]) [[unlikely]] {
    reinterpret_cast<void (*)(void*, Extra...)>(runtime)(block, extra...);
    return;
  }
  const Owner owner = (kIndex < 14 ? kNew : kNewArray) & routing.value.family_mask;
  if constexpr (kIndex % 3 == 0) {
    deallocate_sized(block, [](size_t size, auto... /*rest*/) { return size; }(extra...), owner);
  } else {
    deallocate(block, owner);
  }
}

}  // namespace

void resolve_operators(bool are_kept) {
  bool replaced = false;
  // Without a runtime behind us there is nothing to pass calls to, and nothing to look for.
  if (find_in_later_library(kNames[0]) != nullptr) {
    replaced = are_kept || passes_through() || !is_interposed("malloc");
    for (const char* name : kNames) replaced = replaced || !is_interposed(name);
  } else if (mode() != Mode::kIdle && own_library() != nullptr && !is_linked() &&
             active_options().check_family == 0 && active_options().check_sized_delete == 0) {
    // A plugin of a C program gets the operators that it brings along. Its runtime's call malloc, and its
    // allocator's give blocks that only that allocator's functions take.
    unexport_operators();
  }
  for (size_t i = 0; replaced && i < kOperatorCount; ++i)
    routing.value.runtime[i] = find_in_later_library(kNames[i]);
  routing.value.family_mask = active_options().check_family != 0 && !replaced ? 3 : 0;
  routing.seal();
}

}  // namespace secheap::preload

using secheap::preload::Align;
using secheap::preload::delete_block;
using secheap::preload::new_block;
using secheap::preload::Nothrow;

// clang-format off
void* operator new(size_t size) { return new_block<0>(size); }
void* operator new(size_t size, Nothrow tag) noexcept { return new_block<1, Nothrow>(size, tag); }
void* operator new(size_t size, Align align) { return new_block<2>(size, align); }
void* operator new(size_t size, Align align, Nothrow tag) noexcept { return new_block<3, Align, Nothrow>(size, align, tag); }
void* operator new[](size_t size) { return new_block<4>(size); }
void* operator new[](size_t size, Nothrow tag) noexcept { return new_block<5, Nothrow>(size, tag); }
void* operator new[](size_t size, Align align) { return new_block<6>(size, align); }
void* operator new[](size_t size, Align align, Nothrow tag) noexcept { return new_block<7, Align, Nothrow>(size, align, tag); }

void operator delete(void* block) noexcept { delete_block<8>(block); }
void operator delete(void* block, size_t size) noexcept { delete_block<9>(block, size); }
void operator delete(void* block, Nothrow tag) noexcept { delete_block<10, Nothrow>(block, tag); }
void operator delete(void* block, Align align) noexcept { delete_block<11>(block, align); }
void operator delete(void* block, size_t size, Align align) noexcept { delete_block<12>(block, size, align); }
void operator delete(void* block, Align align, Nothrow tag) noexcept { delete_block<13, Align, Nothrow>(block, align, tag); }
void operator delete[](void* block) noexcept { delete_block<14>(block); }
void operator delete[](void* block, size_t size) noexcept { delete_block<15>(block, size); }
void operator delete[](void* block, Nothrow tag) noexcept { delete_block<16, Nothrow>(block, tag); }
void operator delete[](void* block, Align align) noexcept { delete_block<17>(block, align); }
void operator delete[](void* block, size_t size, Align align) noexcept { delete_block<18>(block, size, align); }
void operator delete[](void* block, Align align, Nothrow tag) noexcept { delete_block<19, Align, Nothrow>(block, align, tag); }
// clang-format on
