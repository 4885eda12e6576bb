// `secheap run`: replaces this process by the program, with the library in LD_PRELOAD.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include "command.h"
#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "linux/image.h"
#include "report/status.h"

namespace secheap {
namespace {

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

// SecHeap's library, by a path that LD_PRELOAD can hold.
std::string preloadable_library() {
  const fs::path library = find_library();
  return fits_preload(library) ? library.string() : link_to(library);
}

void set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), 1) != 0) throw std::system_error(errno, std::generic_category(), name);
}

// Puts `first` before the other preloaded libraries, so that its malloc wins. Any other SecHeap goes.
void set_preload(std::string first) {
  std::string inherited = environment_variable("LD_PRELOAD").value_or("");
  std::ranges::replace(inherited, ' ', ':');
  std::istringstream entries(inherited);
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (entry.empty() || to_path(entry).filename().string().starts_with(kLibraryName)) continue;
    first += (first.empty() ? "" : ":") + entry;
  }
  set_variable("LD_PRELOAD", first);
}

}  // namespace

int run_protected(const std::vector<std::string>& program, const Options& options) {
  const std::string library = preloadable_library();
  const fs::path file = find_program(program[0]);
  const Image image = inspect_program(file);
  if (!image.refusal.empty()) {
    const bool is_script = !fs::equivalent(file, image.path);
    const std::string cause =
        (is_script ? "its interpreter '" + image.path.string() + "' " : "it ") + image.refusal;
    complain("'" + program[0] + "' runs unprotected: " + cause);
    publish_refusal(static_cast<uint32_t>(getpid()), image.path.native(), Reason::kBlocked, options, cause);
  }

  set_preload(image.foreign ? "" : library);
  set_variable("SECHEAP_OPTIONS", options_to_text(options));
  // Children inherit all three, and by this one the library tells the first process and its image.
  set_variable("SECHEAP_ROOT", std::to_string(getpid()) + ':' + image.path.string());

  std::vector<char*> arguments(program.size() + 1);
  std::ranges::transform(program, arguments.begin(),
                         [](const auto& word) { return const_cast<char*>(word.c_str()); });
  execvp(file.c_str(), arguments.data());
  const int error = errno;
  const std::string missing =
      fs::exists(image.path) ? "its loader" : "its interpreter '" + image.path.string() + "'";
  const std::string cause = error == ENOENT ? missing + " is missing" : std::strerror(error);
  throw Failure(error == ENOENT ? kExitNotFound : kExitCannotRun,
                "cannot run '" + program[0] + "': " + cause);
}

}  // namespace secheap
