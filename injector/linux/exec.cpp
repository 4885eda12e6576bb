#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "common/failure.h"
#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "linux/image.h"
#include "linux/library.h"
#include "report/status.h"

namespace secheap {
namespace {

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
  const std::filesystem::path file = find_program(program[0]);
  const Image image = inspect_program(file);
  if (!image.obstacle.empty()) {
    const bool is_script = !std::filesystem::equivalent(file, image.path);
    const std::string cause =
        (is_script ? "its interpreter '" + image.path.string() + "' " : "it ") + image.obstacle;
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
      std::filesystem::exists(image.path) ? "its loader" : "its interpreter '" + image.path.string() + "'";
  const std::string cause = error == ENOENT ? missing + " is missing" : std::strerror(error);
  throw Failure(error == ENOENT ? kExitNotFound : kExitCannotRun,
                "cannot run '" + program[0] + "': " + cause);
}

}  // namespace secheap
