#include "common/records.h"

#include <sys/shm.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace secheap {
namespace {

// The kernel names a segment's maker by a pid, which may since have gone to a process of somebody else.
std::optional<LiveProcess> maker_of(const shmid_ds& segment) {
  const std::filesystem::path folder = "/proc/" + std::to_string(segment.shm_cpid);
  LiveProcess process{os::key_of(static_cast<uint32_t>(segment.shm_cpid))};
  bool has_right = segment.shm_perm.cuid == 0;
  std::ifstream status(folder / "status");
  for (std::string line; std::getline(status, line);) {
    std::istringstream fields(line);
    std::string name;
    fields >> name >> std::ws;
    if (name == "Name:") std::getline(fields, process.image);
    if (name == "PPid:") fields >> process.parent_pid;
    for (uid_t user = 0; name == "Uid:" && fields >> user;) has_right |= user == segment.shm_perm.cuid;
  }
  if (process.key.start == 0 || !has_right) return std::nullopt;

  // A process that may not be traced shows its name only.
  std::error_code error;
  const std::filesystem::path image = read_symlink(folder / "exe", error);
  if (!error) process.image = image;
  return process;
}

}  // namespace

std::vector<FoundRecord> find_records() {
  std::vector<FoundRecord> records;
  shm_info use{};
  const int last = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&use));
  for (int index = 0; index <= last; ++index) {
    shmid_ds segment{};
    const int id = shmctl(index, SHM_STAT, &segment);
    if (id < 0 || segment.shm_segsz != sizeof(Record) || (segment.shm_perm.mode & SHM_DEST) == 0) continue;
    const std::optional<LiveProcess> process = maker_of(segment);
    if (!process) continue;
    const void* view = shmat(id, nullptr, SHM_RDONLY);
    if (reinterpret_cast<intptr_t>(view) == -1) continue;
    records.push_back({*process, std::string(static_cast<const char*>(view), sizeof(Record))});
    shmdt(view);
  }
  return records;
}

}  // namespace secheap
