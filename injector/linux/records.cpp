#include <grp.h>
#include <sys/fsuid.h>
#include <sys/shm.h>
#include <unistd.h>

#include <cstring>
#include <iterator>
#include <sstream>

#include "common/records.h"
#include "common/settings.h"
#include "linux/processes.h"
#include "os/linux/file.h"
#include "report/status.h"

namespace secheap {
namespace {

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

// In the order in which core/os/linux/output.cpp tries them.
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

// Why another process's events cannot reach a log that `secheap events` reads. Its sandbox or its user may
// have changed since it started, so this goes by how it is now.
// Empty if they can, or if the caller may not look into the process.
std::string note_on_logging(uint32_t pid, const Record& record) {
  static constexpr char kNoLog[] =
      "its events cannot be written to any log, so look in syslog and its standard error";
  if (record.shards[0].cannot_log != 0) return kNoLog;
  const Options options =
      valid_options_in({record.overrides, strnlen(record.overrides, sizeof record.overrides)});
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

// A process that was left alone says so in a record of its own, which then counts as a parent's.
FoundRecord found_in(const LiveProcess& process, const Record& record) {
  const bool refused = is_refusal(record.header.reason);
  return {process,
          std::string(reinterpret_cast<const char*>(&record), refused ? sizeof record.header : sizeof record),
          refused, refused ? "" : note_on_logging(process.key.pid, record)};
}

void add_private_records(std::vector<FoundRecord>& records) {
  for (const uint32_t pid : all_pids()) {
    ProcessMemory memory(pid);
    const uint64_t address = memory.read_locator();
    Record record;
    if (address == 0 || !memory.read(address, &record, sizeof record)) continue;
    if (const std::optional<LiveProcess> process = live_process(pid, 0)) {
      record.header.start = process->key.start;
      records.push_back(found_in(*process, record));
    }
  }
}

}  // namespace

std::vector<FoundRecord> find_records() {
  std::vector<FoundRecord> records;
  add_private_records(records);
  shm_info use{};
  const int last = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&use));
  for (int index = 0; index <= last; ++index) {
    shmid_ds segment{};
    const int id = shmctl(index, SHM_STAT, &segment);
    if (id < 0 || segment.shm_segsz != sizeof(Record) || (segment.shm_perm.mode & SHM_DEST) == 0) continue;
    const std::optional<LiveProcess> process =
        live_process(static_cast<uint32_t>(segment.shm_cpid), segment.shm_perm.cuid);
    if (!process) continue;
    const void* view = shmat(id, nullptr, SHM_RDONLY);
    if (reinterpret_cast<intptr_t>(view) == -1) continue;
    records.push_back(found_in(*process, *static_cast<const Record*>(view)));
    shmdt(view);
  }
  return records;
}

}  // namespace secheap
