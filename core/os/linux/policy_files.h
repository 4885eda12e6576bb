// Where machine-wide protection is kept, and whose files count. The library and the command both go by this.
#pragma once

#include <sys/stat.h>

#include <string_view>

#include "os/linux/file.h"

namespace secheap::os {

inline constexpr char kPolicyFolder[] = "/etc/secheap";
inline constexpr char kRuleFile[] = "/etc/secheap/rules.json";
inline constexpr char kKillSwitch[] = "/etc/secheap/disabled";
// The loader's way to the library. It lies apart from the rules, so that no mistake there can trouble the
// loader.
inline constexpr std::string_view kPreloadFolder = "/etc/secheap.preload";

inline bool is_roots_alone(const struct stat& status) {
  return status.st_uid == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

inline bool is_switched_off() { return File(kKillSwitch, O_PATH | O_NOFOLLOW).is_open(); }

// Not open unless it is an ordinary file that only root can have written.
inline File open_rule_file(size_t& size) {
  struct stat status = {};
  const auto is_trusted = [&](const File& file) { return file.describe(status) && is_roots_alone(status); };
  if (!is_trusted(File(kPolicyFolder, O_PATH | O_DIRECTORY))) return File(-1);
  File file(kRuleFile, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!is_trusted(file) || !S_ISREG(status.st_mode)) return File(-1);
  size = static_cast<size_t>(status.st_size);
  return file;
}

}  // namespace secheap::os
