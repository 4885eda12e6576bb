#include "linux/processes.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "linux/image.h"
#include "os/linux/policy_files.h"
#include "os/linux/system.h"

namespace secheap {

std::vector<uint32_t> all_pids() {
  std::vector<uint32_t> pids;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator("/proc", error)) {
    const auto pid = static_cast<uint32_t>(std::strtoul(entry.path().filename().c_str(), nullptr, 10));
    if (pid != 0) pids.push_back(pid);
  }
  return pids;
}

fs::path proc_folder(uint32_t pid) { return "/proc/" + std::to_string(pid); }

std::optional<LiveProcess> live_process(uint32_t pid, uid_t maker) {
  const fs::path folder = proc_folder(pid);
  LiveProcess process{os::key_of(pid)};
  bool has_right = maker == 0;
  std::ifstream status(folder / "status");
  for (std::string line; std::getline(status, line);) {
    std::istringstream fields(line);
    std::string name;
    fields >> name >> std::ws;
    if (name == "Name:") std::getline(fields, process.image);
    if (name == "PPid:") fields >> process.parent_pid;
    for (uid_t user = 0; name == "Uid:" && fields >> user;) has_right |= user == maker;
  }
  if (process.key.start == 0 || !has_right) return std::nullopt;

  // A process that may not be traced shows its name only.
  std::error_code error;
  const fs::path image = read_symlink(folder / "exe", error);
  if (!error) process.image = image;
  return process;
}

bool is_named(const LiveProcess& process, const std::string& name) {
  constexpr size_t kLongestComm = 15;
  const auto fits = [&name](const fs::path& file) {
    std::error_code unseen;
    if (name.find('/') == std::string::npos) return file.filename() == name;
    return file.is_absolute() && (file == name || equivalent(file, name, unseen));
  };
  // The kernel's name for a process is that of the link or script that started it, cut short. The whole
  // name is on the command line, after the interpreter and its flag if there are any.
  std::string comm;
  std::getline(std::ifstream(proc_folder(process.key.pid) / "comm"), comm);
  if (fits(os::without_deletion_mark(process.image)) || comm == name) return true;
  std::ifstream words(proc_folder(process.key.pid) / "cmdline");
  std::string word;
  for (int index = 0; index < 3 && std::getline(words, word, '\0'); ++index) {
    const fs::path file = word;
    if ((index == 0 || file.filename().native().substr(0, kLongestComm) == comm) && fits(file)) return true;
  }
  return false;
}

ProcessMemory::ProcessMemory(uint32_t pid) : pid_(pid) {
  memory_.rdbuf()->pubsetbuf(nullptr, 0);
  memory_.open(proc_folder(pid) / "mem", std::ios::binary);
}

bool ProcessMemory::read(uint64_t address, void* to, size_t size) {
  memory_.clear();
  return memory_.seekg(static_cast<std::streamoff>(address))
      .read(static_cast<char*>(to), static_cast<std::streamsize>(size))
      .good();
}

// Of two copies of the library, only one sets its locator.
uint64_t ProcessMemory::read_locator() {
  constexpr uint64_t kMostData = uint64_t{1} << 20;
  if (!is_readable()) return 0;
  std::ifstream maps(proc_folder(pid_) / "maps");
  for (std::string line; std::getline(maps, line);) {
    uint64_t start = 0;
    uint64_t end = 0;
    char dash = 0;
    std::string access;
    if (line.find(kLibraryName) == std::string::npos) continue;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> access;
    if (access != "rw-p" || end - start > kMostData) continue;
    std::vector<uint64_t> words((end - start) / sizeof(uint64_t));
    if (!read(start, words.data(), end - start)) continue;
    const auto magic = std::ranges::find(words, os::RecordLocator::kMagic);
    if (words.end() - magic > 1 && magic[1] != 0) return magic[1];
  }
  return 0;
}

}  // namespace secheap
