#include "events/log_files.h"

#include <algorithm>

#include "common/platform.h"
#include "common/policy.h"
#include "config/options.h"
#include "events/log_access.h"
#include "os/identity.h"
#include "os/output.h"
#include "os/platform.h"

namespace secheap {
namespace {

template <class Test>
std::vector<std::filesystem::path> files_beside(const std::filesystem::path& file, Test is_wanted) {
  std::vector<std::filesystem::path> found;
  std::error_code unseen;
  for (const std::filesystem::path& other :
       std::filesystem::directory_iterator(file.has_parent_path() ? file.parent_path() : ".", unseen)) {
    if (is_wanted(to_text(other.filename()))) found.push_back(other);
  }
  std::ranges::sort(found);
  return found;
}

// SecHeap's own .1, and logrotate's .2.gz or -20260301.gz.
std::vector<std::filesystem::path> rotated_parts(const std::filesystem::path& log) {
  const std::string own = to_text(log.filename());
  return files_beside(log, [&own](std::string_view name) {
    if (!name.starts_with(own)) return false;
    name.remove_prefix(own.size());
    if (name.ends_with(".gz")) name.remove_suffix(3);
    return name.find_first_of(".-") == 0 && name.find_first_not_of(".-0123456789") == std::string_view::npos;
  });
}

}  // namespace

std::vector<std::string> usual_logs() {
  std::vector<std::string> files;
  const auto add = [&](const std::filesystem::path& log, bool is_own) {
    std::vector<std::filesystem::path> parts = rotated_parts(log);
    parts.push_back(log);
    for (const std::filesystem::path& part : parts) {
      std::error_code unseen;
      const bool is_log = is_own ? is_regular_file(part, unseen) : is_plain_log(part);
      const auto is_same = [&](const std::string& other) { return equivalent(to_path(other), part, unseen); };
      if (is_log && std::ranges::none_of(files, is_same)) files.push_back(to_text(part));
    }
  };

  // As a protected program reads them, so that a slip in them does not hide the event about it.
  const Options options = under_policy(environment_variable("SECHEAP_OPTIONS").value_or("")).options;
  const bool is_chosen = options.log_path[0] != '\0';
  os::find_logs(options.log_path);
  for (const os::Log log : os::kLogs) {
    Text<os::kPathCapacity> path;
    os::write_log_path(path, log);
    if (path.size() != 0 && is_chosen == (log == os::Log::kChosen)) add(to_path(path.view()), true);
  }
  if (is_chosen) return files;
  for (const std::filesystem::path& folder : other_accounts_log_folders())
    add(folder / "events.jsonl", false);
  return files;
}

std::vector<std::string> expand_wildcards(const std::vector<std::string>& files) {
  std::vector<std::string> expanded;
  for (const std::string& file : files) {
    const size_t before = expanded.size();
    const std::string pattern = to_text(to_path(file).filename());
    if (os::kIsWindows && pattern.find_first_of("*?") != std::string::npos) {
      const auto fits = [&](std::string_view name) { return matches_pattern(pattern, name, true); };
      for (const std::filesystem::path& found : files_beside(to_path(file), fits))
        expanded.push_back(to_text(found));
    }
    if (expanded.size() == before) expanded.push_back(file);
  }
  return expanded;
}

}  // namespace secheap
