#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

#include "base/compiler.h"
#include "os/identity.h"
#include "os/linux/file.h"
#include "os/linux/output.h"

namespace secheap::os {
namespace {

constexpr int kLockTries = 2500;
constexpr timespec kLockPause = {.tv_sec = 0, .tv_nsec = 2000000};

constinit char chosen_log[kPathCapacity] = {};
constinit char user_log[kPathCapacity] = {};

uid_t effective_user() { return static_cast<uid_t>(system_call(SYS_geteuid)); }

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

// Makes the missing folders above `path`. With `wary`, each must be one in which nobody else can swap an
// entry; a path that passes therefore cannot change before it is opened.
bool prepare_folders(char* path, bool wary) {
  for (char* slash = path + 1; *slash != '\0'; ++slash) {
    if (*slash != '/') continue;
    *slash = '\0';
    struct stat status = {};
    if (system_call(SYS_lstat, path, &status) == -ENOENT) {
      system_call(SYS_mkdir, path, 0700);
      system_call(SYS_lstat, path, &status);
    }
    *slash = '/';
    const bool is_open_to_others =
        (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 && (status.st_mode & S_ISVTX) == 0;
    if (wary && (!S_ISDIR(status.st_mode) || !is_trusted(status) || is_open_to_others)) return false;
  }
  return true;
}

// The lock orders the check for a cut line, and the renaming. A line is one appending write, so it is whole
// even if a stopped holder makes the wait run out.
void lock(const File& file) {
  for (int tries = 0; tries < kLockTries; ++tries) {
    if (system_call(SYS_flock, file.descriptor(), LOCK_EX | LOCK_NB) != -EWOULDBLOCK) return;
    system_call(SYS_nanosleep, &kLockPause, nullptr);
  }
}

SECHEAP_NOINLINE void retire(const char* path, const struct stat& full) {
  struct stat named = {};
  if (system_call(SYS_stat, path, &named) != 0 || named.st_ino != full.st_ino) return;
  Text<kPathCapacity + kOlderLogSuffix.size()> older;
  older << path << kOlderLogSuffix;
  system_call(SYS_rename, path, older.c_str());
}

bool append(const char* path, std::string_view line, bool wary) {
  const File file(path, O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK | (wary ? O_NOFOLLOW : 0));
  struct stat status = {};
  if (system_call(SYS_fstat, file.descriptor(), &status) != 0) return false;
  if (wary && (!is_trusted(status) || status.st_nlink > 1)) return false;
  if (!S_ISREG(status.st_mode)) return write_all(file.descriptor(), line);

  lock(file);
  system_call(SYS_fstat, file.descriptor(), &status);
  char last = '\n';
  if (status.st_size > 0) system_call(SYS_pread64, file.descriptor(), &last, 1, status.st_size - 1);
  const bool written =
      (last == '\n' || write_all(file.descriptor(), "\n")) && write_all(file.descriptor(), line);
  if (written && static_cast<uint64_t>(status.st_size) + line.size() >= kMaxLogBytes) retire(path, status);
  // Closing would not release the lock if another thread has forked meanwhile.
  system_call(SYS_flock, file.descriptor(), LOCK_UN);
  return written;
}

}  // namespace

void find_logs(std::string_view chosen) {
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

bool append_to_log(Log log, std::string_view line) {
  char path[kPathCapacity];
  TextWriter out(path, sizeof path);
  write_log_path(out, log);
  const bool wary = log == Log::kMachine || effective_user() == 0 || getauxval(AT_SECURE) != 0;
  return out.size() != 0 && prepare_folders(path, wary) && append(path, line, wary);
}

}  // namespace secheap::os
