#include "linux/log_reach.h"

#include <grp.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <cstring>
#include <iterator>
#include <sstream>

#include "config/parser.h"
#include "linux/processes.h"
#include "os/linux/file.h"

namespace secheap {
namespace {

namespace fs = std::filesystem;

// What follows `start` in the first item of a file in /proc that has it.
std::string item_in(const fs::path& path, char separator, std::string_view start) {
  std::ifstream file(path);
  for (std::string item; std::getline(file, item, separator);) {
    if (item.starts_with(start)) return item.substr(start.size());
  }
  return {};
}

std::vector<uid_t> ids_in(const fs::path& process, std::string_view label) {
  std::istringstream line(item_in(process / "status", '\n', label));
  return {std::istream_iterator<uid_t>(line), {}};
}

struct Account {
  uid_t user;
  gid_t group;
  std::vector<gid_t> groups;
};

// Only root can. Anyone else sees only their own processes.
void reach_files_as(const Account& account) {
  if (geteuid() != 0 || setgroups(account.groups.size(), account.groups.data()) != 0) return;
  setfsgid(account.group);
  setfsuid(account.user);
}

// In the order in which core/os/linux/event_log.cpp tries them.
std::vector<fs::path> logs_of(const fs::path& process, const fs::path& chosen, uid_t user) {
  std::vector<fs::path> logs{chosen};
  if (const fs::path state = item_in(process / "environ", '\0', "XDG_STATE_HOME="); state.is_absolute()) {
    logs.push_back(state / "secheap/events.jsonl");
  } else {
    logs.push_back(fs::path(item_in(process / "environ", '\0', "HOME=")) /
                   ".local/state/secheap/events.jsonl");
  }
  logs.emplace_back((user == 0 ? "/var/log/secheap" : "/var/tmp/secheap-" + std::to_string(user)) +
                    "/events.jsonl");
  std::erase_if(logs, [](const fs::path& log) { return !log.is_absolute(); });
  return logs;
}

}  // namespace

std::string obstacle_to_events(uint32_t pid, const Record& record) {
  static constexpr char kNoLog[] =
      "its events cannot be written to any log, so look in syslog and its standard error";
  if (record.lanes[0].cannot_log != 0) return kNoLog;
  Options options;
  parse_options(
      {record.overrides, strnlen(record.overrides, sizeof record.overrides)}, options,
      [](void*, std::string_view) {}, nullptr);
  const fs::path process = proc_folder(pid);
  const os::File root((process / "root").c_str(), O_PATH);
  const std::vector<uid_t> users = ids_in(process, "Uid:");
  const std::vector<gid_t> groups = ids_in(process, "Gid:");
  // A relative log_path goes by a folder that the process may have left, and a device is the user's choice.
  const fs::path chosen = options.log_path;
  if (!root.is_open() || users.size() != 4 || groups.size() != 4 ||
      (!chosen.empty() && !chosen.is_absolute()) || chosen.native().starts_with("/dev/") ||
      chosen.native().starts_with("/proc/"))
    return {};
  const Account theirs{users[3], groups[3], ids_in(process, "Groups:")};
  const Account own{geteuid(), getegid(), ids_in("/proc/self", "Groups:")};
  for (const fs::path& log : logs_of(process, chosen, users[1])) {
    std::error_code unseen;
    fs::path place = log;  // The file, or else the folder in which the rest would be made.
    while (place.has_relative_path() && !exists(process / "root" / place.relative_path(), unseen))
      place = place.parent_path();
    reach_files_as(theirs);
    const bool is_writable =
        faccessat(static_cast<int>(root.descriptor()), ('.' + place.native()).c_str(), W_OK, AT_EACCESS) == 0;
    reach_files_as(own);
    if (!is_writable) continue;
    // Where the log is still to be made, it must be missing outside as well.
    if (equivalent(process / "root" / place.relative_path(), place, unseen) &&
        (place == log || !exists(log, unseen)))
      return {};
    return "its events cannot reach this machine's logs, and stay in " +
           (process / "root" / log.relative_path()).string();
  }
  return kNoLog;
}

}  // namespace secheap
