#include "rules/linux/root_files.h"

#include <sys/file.h>
#include <unistd.h>

#include <system_error>

#include "os/linux/policy_files.h"

namespace secheap::rules {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& path, int error) {
  throw std::system_error(error, std::generic_category(), "cannot write '" + path.string() + "'");
}

// The lock keeps others from using the same name.
fs::path draft_of(const fs::path& path) {
  const fs::path draft = path.string() + ".secheap-new";
  fs::remove(draft);
  return draft;
}

// Zero, or the error.
int write_whole(const fs::path& path, int flags, std::string_view contents) {
  const os::File file(path.c_str(), O_WRONLY | flags);
  if (!file.is_open()) return static_cast<int>(-file.descriptor());
  const int descriptor = static_cast<int>(file.descriptor());
  while (!contents.empty()) {
    const ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0) return errno;
    contents.remove_prefix(static_cast<size_t>(written));
  }
  return fchmod(descriptor, 0644) == 0 && fsync(descriptor) == 0 ? 0 : errno;
}

}  // namespace

void require_root() {
  if (geteuid() != 0) throw std::runtime_error("access denied: changing rules takes root's rights; use sudo");
}

bool is_policy_folder_trusted() {
  struct stat folder{};
  return stat(os::kPolicyFolder, &folder) == 0 && S_ISDIR(folder.st_mode) && os::is_roots_alone(folder);
}

os::File lock_policy() {
  require_root();
  make_public_folders(os::kPolicyFolder);
  if (!is_policy_folder_trusted()) {
    throw std::runtime_error(std::string(os::kPolicyFolder) +
                             " is not trusted, because others than root can change it");
  }
  // Not the folder itself, which any user could lock.
  const fs::path path = fs::path(os::kPolicyFolder) / ".lock";
  os::File lock(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW);
  if (!lock.is_open()) cannot_write(path, static_cast<int>(-lock.descriptor()));
  if (flock(static_cast<int>(lock.descriptor()), LOCK_EX) != 0) cannot_write(path, errno);
  return lock;
}

void make_public_folders(const fs::path& folder) {
  const mode_t before = umask(022);
  std::error_code error;
  fs::create_directories(folder, error);
  umask(before);
  if (error) cannot_write(folder, error.value());
}

void replace_file(const fs::path& file, std::string_view contents) {
  const fs::path draft = draft_of(file);
  int error = write_whole(draft, O_CREAT | O_EXCL, contents);
  if (error == 0 && rename(draft.c_str(), file.c_str()) != 0) error = errno;
  unlink(draft.c_str());
  // It is mounted by itself, as in a container.
  if (error == EBUSY) error = write_whole(file, O_TRUNC, contents);
  if (error != 0) cannot_write(file, error);
}

void replace_link(const fs::path& link, const fs::path& target) {
  const fs::path draft = draft_of(link);
  fs::create_symlink(target, draft);
  fs::rename(draft, link);
}

}  // namespace secheap::rules
