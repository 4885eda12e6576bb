#include "linux/library.h"

#include <sys/stat.h>
#include <unistd.h>

#include <stdexcept>

#include "common/platform.h"
#include "linux/image.h"

namespace secheap {
namespace {

namespace fs = std::filesystem;

// LD_PRELOAD has no escapes: spaces and colons part its entries, and a dollar sign starts a variable.
bool fits_preload(const fs::path& path) {
  return path.is_absolute() && path.native().find_first_of(" :$") == std::string::npos;
}

// Whoever can replace the link chooses the code that is loaded. Others may read it, for children that drop
// root.
bool make_own_folder(const fs::path& folder) {
  struct stat parent{};
  if (stat(folder.parent_path().c_str(), &parent) != 0) return false;
  const bool shared = (parent.st_mode & (S_IWGRP | S_IWOTH)) != 0 && (parent.st_mode & S_ISVTX) == 0;
  if (shared || (parent.st_uid != 0 && parent.st_uid != geteuid())) return false;
  if (mkdir(folder.c_str(), 0755) == 0) chmod(folder.c_str(), 0755);
  struct stat own{};
  return lstat(folder.c_str(), &own) == 0 && S_ISDIR(own.st_mode) && own.st_uid == geteuid() &&
         (own.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::string link_to(const fs::path& library) {
  const std::string name =
      "secheap-link-" + std::to_string(geteuid()) + '-' + std::to_string(hash_value(library));
  for (const std::string& base :
       {environment_variable("XDG_RUNTIME_DIR").value_or(""),
        environment_variable("HOME").value_or("") + "/.cache", std::string("/tmp")}) {
    const fs::path link = fs::path(base) / name / kLibraryName;
    if (!fits_preload(link) || !make_own_folder(link.parent_path())) continue;
    std::error_code ignored;
    fs::create_symlink(library, link, ignored);
    if (fs::read_symlink(link, ignored) == library) return link;
  }
  throw std::runtime_error(
      "LD_PRELOAD cannot hold '" + library.string() +
      "', and there is no private folder for a link to it; move SecHeap to a path without "
      "spaces, colons and dollar signs");
}

}  // namespace

fs::path find_library() {
  const fs::path prefix = own_path().parent_path().parent_path();
  for (const char* folder : {"lib", "lib/x86_64-linux-gnu", "lib64"}) {
    const fs::path path = prefix / folder / kLibraryName;
    if (access(path.c_str(), F_OK) != 0) continue;
    if (!is_loadable_library(path))
      throw std::runtime_error("'" + path.string() + "' is damaged or unreadable");
    return path;
  }
  throw std::runtime_error("'" + (prefix / "lib" / kLibraryName).string() + "' is missing");
}

std::string preloadable_library() {
  const fs::path library = find_library();
  return fits_preload(library) ? library.string() : link_to(library);
}

}  // namespace secheap
