#include "support/paths.h"

#include <string>

namespace secheap::test {
namespace {

namespace fs = std::filesystem;

// Wine maps the host's root to drive Z:.
fs::path from_host(const std::u8string& path) {
  constexpr bool kWindows = fs::path::preferred_separator == '\\';
  return fs::path(kWindows && path.starts_with('/') ? u8"Z:" + path : path).make_preferred();
}

}  // namespace

fs::path source_dir() { return from_host(u8"" SECHEAP_SOURCE_DIR); }

fs::path dist_dir() { return from_host(u8"" SECHEAP_DIST_DIR); }

fs::path command() {
#ifdef _WIN32
  return dist_dir() / "windows" / "secheap.exe";
#else
  return dist_dir() / "linux" / "bin" / "secheap";
#endif
}

fs::path bin_dir() { return from_host(u8"" SECHEAP_TEST_BIN_DIR); }

fs::path program(std::string_view name) { return bin_dir() / (std::string(name) + SECHEAP_PROGRAM_SUFFIX); }

fs::path windows_programs_dir() { return source_dir() / "build" / "windows-programs"; }

}  // namespace secheap::test
