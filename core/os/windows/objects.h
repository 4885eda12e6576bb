// What the files that publish reports share: handles and wide text.
#pragma once

#include <string_view>

#include "base/text.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

class Handle {
 public:
  constexpr Handle() = default;
  explicit Handle(HANDLE handle) : handle_(handle) {}
  ~Handle() { reset(); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  [[nodiscard]] HANDLE get() const { return handle_; }
  explicit operator bool() const { return handle_ != nullptr; }

  void reset(HANDLE handle = nullptr) {
    if (handle_ != nullptr) CloseHandle(handle_);
    handle_ = handle;
  }

  HANDLE release() {
    HANDLE handle = handle_;
    handle_ = nullptr;
    return handle;
  }

 private:
  HANDLE handle_ = nullptr;
};

void write_utf8(TextWriter& out, std::wstring_view text);

// Adds a NUL, and returns the length without it. Zero if the text does not fit.
size_t to_wide(std::string_view text, wchar_t* wide, size_t capacity);

bool write_all(HANDLE file, std::string_view text);

}  // namespace secheap::os
