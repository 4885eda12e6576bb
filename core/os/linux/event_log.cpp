#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

#include "arch/compiler.h"
#include "os/identity.h"
#include "os/linux/file.h"
#include "os/linux/output.h"
#include "os/linux/system.h"

namespace secheap::os {
namespace {

constexpr int kLockTries = 100;
constexpr timespec kLockPause = {.tv_sec = 0, .tv_nsec = 2000000};

constinit char chosen_log[kPathCapacity] = {};
constinit char user_log[kPathCapacity] = {};

uid_t effective_user() {
  const long user = system_call(SYS_geteuid);
  return static_cast<uid_t>(user >= 0 ? static_cast<unsigned long>(user) : getauxval(AT_EUID));
}

// Plain loops, because the string functions may be interposed. Null unless the value is an absolute path.
const char* folder_in(std::string_view name_and_equals) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    size_t same = 0;
    while (same < name_and_equals.size() && (*entry)[same] == name_and_equals[same]) ++same;
    if (same == name_and_equals.size()) return (*entry)[same] == '/' ? *entry + same : nullptr;
  }
  return nullptr;
}

void find_user_log() {
  TextWriter out(user_log, sizeof user_log);
  if (environ == nullptr || getauxval(AT_SECURE) != 0) return;
  const char* state = folder_in("XDG_STATE_HOME=");
  const char* folder = state != nullptr ? state : folder_in("HOME=");
  if (folder == nullptr) return;
  while (*folder != '\0') out << *folder++;
  out << (state != nullptr ? "" : "/.local/state") << "/secheap/events.jsonl";
  if (out.truncated()) out.clear();
}

bool is_trusted(const struct stat& status) {
  return status.st_uid == 0 || (status.st_uid == effective_user() && getauxval(AT_SECURE) == 0);
}

long describe(const File& folder, const char* name, struct stat& status) {
  return system_call(SYS_newfstatat, folder.descriptor(), name, &status, AT_EMPTY_PATH);
}

// Nobody else may swap an entry of the log's own folder. A folder on the way may be open to a group that root
// chose, as /var/log is on Ubuntu: each step is checked after it is opened.
bool is_safe_folder(const File& folder, bool is_last) {
  struct stat status = {};
  if (describe(folder, "", status) != 0 || !is_trusted(status)) return false;
  const mode_t others = S_IWOTH | (is_last || status.st_uid != 0 ? S_IWGRP : 0);
  return (status.st_mode & others) == 0 || (status.st_mode & S_ISVTX) != 0;
}

// Opens the folder of an absolute path, making what is missing, and leaves `path` at the file's name.
File open_folder_of(char*& path, bool wary) {
  const int flags = O_PATH | O_DIRECTORY | (wary ? O_NOFOLLOW : 0);
  File folder("/", flags);
  for (char* end = ++path; *end != '\0' && folder.is_open(); ++end) {
    if (*end != '/') continue;
    *end = '\0';
    const char* name = std::exchange(path, end + 1);
    if (*name == '\0') continue;
    if (wary && !is_safe_folder(folder, false)) return File(-EACCES);
    File inner(folder, name, flags);
    if (inner.descriptor() == -ENOENT) {
      system_call(SYS_mkdirat, folder.descriptor(), name, 0700);
      inner = File(folder, name, flags);
    }
    folder = std::move(inner);
  }
  return !wary || is_safe_folder(folder, true) ? std::move(folder) : File(-EACCES);
}

// The lock orders the check for a cut line, and the renaming. A line is one appending write, so it is whole
// even if a stopped holder makes the wait run out.
void lock(const File& file) {
  for (int tries = 0; tries < kLockTries; ++tries) {
    if (system_call(SYS_flock, file.descriptor(), LOCK_EX | LOCK_NB) != -EWOULDBLOCK) return;
    system_call(SYS_nanosleep, &kLockPause, nullptr);
  }
}

SECHEAP_NOINLINE void retire(const File& folder, const char* name, const struct stat& full) {
  struct stat named = {};
  if (describe(folder, name, named) != 0 || named.st_ino != full.st_ino) return;
  Text<kPathCapacity + kOlderLogSuffix.size()> older;
  older << name << kOlderLogSuffix;
  system_call(SYS_renameat, folder.descriptor(), name, folder.descriptor(), older.c_str());
}

// False if the log cannot be opened safely. Otherwise it is what use(folder, name, file, status) returns.
template <class Use>
bool with_log(Log log, int flags, Use use) {
  char path[kPathCapacity];
  TextWriter out(path, sizeof path);
  write_log_path(out, log);
  const bool wary = log == Log::kMachine || effective_user() == 0 || getauxval(AT_SECURE) != 0;
  const bool is_standard_error =
      out.view() == "/dev/stderr" || out.view() == "/dev/fd/2" || out.view() == "/proc/self/fd/2";
  if (out.size() == 0 || (is_standard_error && !has_first_standard_error())) return false;
  char* name = path;
  const File folder = open_folder_of(name, wary);
  if (!folder.is_open()) return false;
  const File file(folder, name, flags | O_RDWR | O_NONBLOCK | (wary ? O_NOFOLLOW : 0));
  struct stat status = {};
  if (!file.is_open() || describe(file, "", status) != 0) return false;
  return (!wary || (is_trusted(status) && status.st_nlink <= 1)) && use(folder, name, file, status);
}

bool append(const File& folder, const char* name, const File& file, struct stat& status,
            std::string_view line, uint64_t& end) {
  end = 0;
  if (!S_ISREG(status.st_mode)) return write_all(file.descriptor(), line);

  lock(file);
  describe(file, "", status);
  char last = '\n';
  if (status.st_size > 0) system_call(SYS_pread64, file.descriptor(), &last, 1, status.st_size - 1);
  const bool written =
      (last == '\n' || write_all(file.descriptor(), "\n")) && write_all(file.descriptor(), line);
  end = static_cast<uint64_t>(status.st_size) + (last == '\n' ? 0 : 1) + line.size();
  if (written && end >= kMaxLogBytes) retire(folder, name, status);
  // Closing would not release the lock if another thread has forked meanwhile.
  system_call(SYS_flock, file.descriptor(), LOCK_UN);
  return written;
}

}  // namespace

void find_logs(std::string_view chosen) {
  note_host_name();
  find_user_log();
  TextWriter out(chosen_log, sizeof chosen_log);
  if (chosen.empty()) return;
  if (chosen.front() != '/') {
    char folder[kPathCapacity] = {};
    const long size = system_call(SYS_getcwd, folder, sizeof folder);
    if (size <= 0) return;
    out << std::string_view(folder, static_cast<size_t>(size - 1)) << '/';
  }
  if ((out << chosen).truncated()) out.clear();
}

void write_log_path(TextWriter& out, Log log) {
  if (log == Log::kChosen) {
    out << chosen_log;
  } else if (log == Log::kUser) {
    out << user_log;
  } else if (effective_user() == 0) {
    out << "/var/log/secheap/events.jsonl";
  } else if (getauxval(AT_SECURE) == 0) {
    (out << "/var/tmp/secheap-").decimal(effective_user()) << "/events.jsonl";
  }
}

bool append_to_log(Log log, std::string_view line, uint64_t& end) {
  return with_log(log, O_APPEND | O_CREAT,
                  [&](const File& folder, const char* name, const File& file, struct stat& status) {
                    return append(folder, name, file, status, line, end);
                  });
}

bool amend_log(Log log, uint64_t end, std::string_view before, std::string_view after) {
  const auto offset = static_cast<long>(end - before.size());
  return with_log(
      log, 0,
      [&](const File& /*folder*/, const char* /*name*/, const File& file, const struct stat& /*status*/) {
        char found[kLongestAmendment];
        const long size = system_call(SYS_pread64, file.descriptor(), found, before.size(), offset);
        return size > 0 && std::string_view(found, static_cast<size_t>(size)) == before &&
               write_all(file.descriptor(), after, offset);
      });
}

}  // namespace secheap::os
