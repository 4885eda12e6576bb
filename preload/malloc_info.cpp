// glibc's calls that inspect and tune its heap. Where that heap is in use they are passed on.
#include <malloc.h>

#include <cerrno>
#include <climits>
#include <cstdio>

#include "heap/front/heap.h"
#include "preload/libc_symbols.h"
#include "preload/mode.h"

namespace secheap::preload {
namespace {

// Null where the secure heap is in use.
template <class Function>
Function* glibc_function(const char* name) {
  return mode() == Mode::kSecure ? nullptr : reinterpret_cast<Function*>(find_next(name));
}

int clamped(size_t value) { return static_cast<int>(smaller<size_t>(value, INT_MAX)); }

}  // namespace

SECHEAP_EXPORT struct mallinfo2 mallinfo2() noexcept {
  if (auto* next = glibc_function<decltype(mallinfo2)>("mallinfo2")) return next();
  const size_t used = heap::live_bytes();
  const size_t mapped = larger(heap::mapped_bytes(), used);
  return {.arena = mapped, .uordblks = used, .fordblks = mapped - used};
}

SECHEAP_EXPORT struct mallinfo mallinfo() noexcept {
  if (auto* next = glibc_function<struct mallinfo()>("mallinfo")) return next();
  const struct mallinfo2 info = mallinfo2();
  return {clamped(info.arena),    clamped(info.ordblks), clamped(info.smblks),  clamped(info.hblks),
          clamped(info.hblkhd),   clamped(info.usmblks), clamped(info.fsmblks), clamped(info.uordblks),
          clamped(info.fordblks), clamped(info.keepcost)};
}

SECHEAP_EXPORT int mallopt(int parameter, int value) noexcept {
  auto* next = glibc_function<decltype(mallopt)>("mallopt");
  return next != nullptr ? next(parameter, value) : 1;
}

SECHEAP_EXPORT int malloc_trim(size_t padding) noexcept {
  if (auto* next = glibc_function<decltype(malloc_trim)>("malloc_trim")) return next(padding);
  heap::trim();
  return 1;
}

SECHEAP_EXPORT void malloc_stats() noexcept {
  if (auto* next = glibc_function<decltype(malloc_stats)>("malloc_stats")) {
    next();
    return;
  }
  const struct mallinfo2 info = mallinfo2();
  fprintf(stderr, "Total (incl. mmap):\nsystem bytes     = %10zu\nin use bytes     = %10zu\n", info.arena,
          info.uordblks);
}

SECHEAP_EXPORT int malloc_info(int options, FILE* stream) noexcept {
  if (auto* next = glibc_function<decltype(malloc_info)>("malloc_info")) return next(options, stream);
  if (options != 0) return EINVAL;
  const struct mallinfo2 info = mallinfo2();
  fprintf(stream,
          "<malloc version=\"1\">\n<total type=\"rest\" count=\"0\" size=\"%zu\"/>\n<system type=\"current\" "
          "size=\"%zu\"/>\n</malloc>\n",
          info.fordblks, info.arena);
  return 0;
}

}  // namespace secheap::preload
