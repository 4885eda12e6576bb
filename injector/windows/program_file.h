// What a program's or a DLL's file says of itself, in either bitness.
#pragma once

#include <windows.h>

#include <string>
#include <string_view>
#include <vector>

#include "common/platform.h"
#include "windows/win32.h"

namespace secheap {

class ProgramFile {
 public:
  explicit ProgramFile(const fs::path& path);

  // False if the file cannot be read, or has no PE header.
  explicit operator bool() const { return headers_.Signature == IMAGE_NT_SIGNATURE; }
  [[nodiscard]] bool is_dll() const { return (headers_.FileHeader.Characteristics & IMAGE_FILE_DLL) != 0; }
  [[nodiscard]] bool is_32_bit() const {
    return headers_.OptionalHeader.Magic == IMAGE_NT_OPTIONAL_HDR32_MAGIC;
  }
  [[nodiscard]] WORD subsystem() const { return headers_.OptionalHeader.Subsystem; }

  // The DLLs that must load before it can start.
  [[nodiscard]] std::vector<std::string> imports() const;
  // Whether it holds that name, as it does for an import, a delayed one, or GetProcAddress.
  [[nodiscard]] bool names(std::string_view function) const;

 private:
  // The bytes from that relative address on. Empty if no section holds it.
  [[nodiscard]] std::string_view at(DWORD address) const;

  View<const char> view_;
  std::string_view bytes_;
  std::string_view from_headers_;
  IMAGE_NT_HEADERS32 headers_{};  // Up to the subsystem, its fields lie at the same places in 64 bits.
};

struct ReleaseManifest {
  void operator()(HANDLE context) const { ReleaseActCtx(context); }
};
using Manifest = Owned<HANDLE, ReleaseManifest>;

// The activation context of the manifest in the program, or else beside it. Empty if there is none.
Manifest manifest_of(const fs::path& program);

// The first DLL that the program needs, itself or through another, and that is missing, damaged or of the
// other bitness. Empty if there is none.
std::string unusable_import(const fs::path& program);

}  // namespace secheap
