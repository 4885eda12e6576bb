#include "rules/linux/root_files.h"

#include <sys/file.h>
#include <unistd.h>

#include <system_error>

#include "os/linux/policy_files.h"

namespace secheap::rules {
namespace {

[[noreturn]] void cannot_write(const fs::path& path, int error) {
  throw std::system_error(error, std::generic_category(), "cannot write '" + path.string() + "'");
}

// The lock keeps others from using the same name.
fs::path temporary_for(const fs::path& path) {
  const fs::path temporary = path.string() + ".secheap-new";
  fs::remove(temporary);
  return temporary;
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
  const fs::path temporary = temporary_for(file);
  int error = write_whole(temporary, O_CREAT | O_EXCL, contents);
  if (error == 0 && rename(temporary.c_str(), file.c_str()) != 0) error = errno;
  unlink(temporary.c_str());
  // The file is mounted by itself, as in a container.
  if (error == EBUSY) error = write_whole(file, O_TRUNC, contents);
  if (error != 0) cannot_write(file, error);
}

void replace_link(const fs::path& link, const fs::path& target) {
  const fs::path temporary = temporary_for(link);
  fs::create_symlink(target, temporary);
  fs::rename(temporary, link);
}

RulesInForce::RulesInForce() {
  std::error_code error;
  if (fs::symlink_status(os::kRuleFile, error).type() == fs::file_type::not_found) return;
  size_t size = 0;
  const os::File file = os::open_rule_file(size);
  is_trusted_ = file.is_open();
  if (!is_trusted_) {
    flaw_ = "it must be an ordinary file that all can read, and that only root can change, like its folder";
    return;
  }
  text_.resize(size <= kMaxRuleFileBytes ? size : 0);
  if (read(static_cast<int>(file.descriptor()), text_.data(), text_.size()) < 0) text_.clear();
  if (is_utf16(text_)) {
    std::string room(3 * text_.size(), '\0');
    TextWriter ascii(room.data(), room.size());
    write_utf16_as_ascii(ascii, text_);
    text_ = ascii.view();
  }
  if (match_rule(text_, {}).verdict == RuleVerdict::kBroken) flaw_ = "it is not a whole rule file";
}

RuleVerdict RulesInForce::verdict_on(const fs::path& program, bool is_init) const {
  if (text_.empty() && flaw_.empty()) return RuleVerdict::kNoRule;
  const RuleMatch match = match_rule(text_, program.native());
  return match.verdict == RuleVerdict::kProtected && match.has_star && is_init ? RuleVerdict::kSpared
                                                                               : match.verdict;
}

}  // namespace secheap::rules
