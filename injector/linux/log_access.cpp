#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <memory>

#include "common/platform.h"
#include "common/text_file.h"

namespace secheap {

ByteSource open_log(const std::string& file) {
  const std::string failure = "cannot read " + name_of_source(file) + ": ";
  // The library passes on what is not packed.
  const std::shared_ptr<gzFile_s> stream(
      file == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(file.c_str(), "rbe"), gzclose);
  if (stream == nullptr) throw std::runtime_error(failure + std::strerror(errno));
  return [stream, failure](std::span<char> buffer) {
    const int size = gzread(stream.get(), buffer.data(), static_cast<unsigned>(buffer.size()));
    int error = Z_OK;
    gzerror(stream.get(), &error);
    if (size <= 0 && error != Z_OK)
      throw std::runtime_error(failure +
                               (error == Z_ERRNO ? std::strerror(errno) : "its gzip data is cut or damaged"));
    return static_cast<size_t>(size);
  };
}

std::vector<fs::path> other_accounts_log_folders() {
  static constexpr char kInHome[] = ".local/state/secheap";
  std::vector<fs::path> folders;
  if (geteuid() != 0) return folders;
  // Root's own log is where HOME says, unless sudo has kept a user's.
  const std::string own_home = environment_variable("HOME").value_or("");
  struct stat status = {};
  const bool is_at_home = !own_home.empty() && (stat(own_home.c_str(), &status) != 0 || status.st_uid == 0);
  setpwent();
  while (const passwd* account = getpwent()) {
    if (account->pw_uid != 0 || !is_at_home) folders.push_back(fs::path(account->pw_dir) / kInHome);
  }
  endpwent();
  // A directory service need not list its accounts.
  std::error_code unseen;
  for (const fs::path& home : fs::directory_iterator("/home", unseen)) folders.push_back(home / kInHome);
  for (const fs::path& folder : fs::directory_iterator("/var/tmp", unseen)) {
    if (folder.filename().string().starts_with("secheap-")) folders.push_back(folder);
  }
  return folders;
}

bool is_plain_log(const fs::path& file) {
  std::error_code unseen;
  return is_regular_file(symlink_status(file, unseen));
}

}  // namespace secheap
