// Owners of Windows handles. They need no C++ runtime, so the core, the hook and the command share them.
#pragma once

#include <windows.h>

#include <utility>

namespace secheap {

// Null stands for "none", and so does INVALID_HANDLE_VALUE. Releasing keeps the last error.
template <typename T, typename Release>
class Owned {
 public:
  Owned() = default;
  explicit Owned(T value) : value_(static_cast<const void*>(value) == INVALID_HANDLE_VALUE ? T{} : value) {}
  Owned(Owned&& other) noexcept : value_(other.release()) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { reset(); }

  explicit operator bool() const { return value_ != T{}; }
  [[nodiscard]] T get() const { return value_; }
  T operator->() const { return value_; }
  T release() { return std::exchange(value_, T{}); }

  // For a call that returns the handle through a pointer.
  T* put() {
    reset();
    return &value_;
  }

  void reset() {
    if (value_ == T{}) return;
    const DWORD error = GetLastError();
    Release{}(release());
    SetLastError(error);
  }

 private:
  T value_{};
};

struct CloseKernelHandle {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
struct UnmapView {
  void operator()(const void* view) const { UnmapViewOfFile(view); }
};
struct ReleasePages {
  void operator()(void* pages) const { VirtualFree(pages, 0, MEM_RELEASE); }
};

using Handle = Owned<HANDLE, CloseKernelHandle>;
template <typename T>
using View = Owned<T*, UnmapView>;
template <typename T>
using Pages = Owned<T*, ReleasePages>;

// A zeroed T, for data too large for a stack that belongs to someone else. Empty if memory is short.
template <typename T>
Pages<T> make_pages() {
  return Pages<T>(
      static_cast<T*>(VirtualAlloc(nullptr, sizeof(T), MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)));
}

}  // namespace secheap
