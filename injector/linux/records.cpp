#include "common/records.h"

#include "linux/library.h"
#include "os/linux/beacon.h"

#include <sys/shm.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace secheap {
namespace {

// The kernel names a segment's maker by a pid, which may since have gone to a process of somebody else.
std::optional<LiveProcess> live_process(uint32_t pid, uid_t maker) {
  const std::filesystem::path folder = "/proc/" + std::to_string(pid);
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
  const std::filesystem::path image = read_symlink(folder / "exe", error);
  if (!error) process.image = image;
  return process;
}

// A process that was left alone says so in a record of its own, which then counts as a parent's.
FoundRecord found_in(const LiveProcess& process, const Record& record) {
  const bool refused = is_refusal(record.header.reason);
  return {process,
          std::string(reinterpret_cast<const char*>(&record), refused ? sizeof record.header : sizeof record),
          refused};
}

bool read_at(std::ifstream& memory, uint64_t address, void* to, size_t size) {
  memory.clear();
  return memory.seekg(static_cast<std::streamoff>(address))
      .read(static_cast<char*>(to), static_cast<std::streamsize>(size))
      .good();
}

// Zero if the process has no private record, or may not be read.
uint64_t follow_beacon(const std::filesystem::path& folder, std::ifstream& memory) {
  constexpr uint64_t kMostData = uint64_t{1} << 20;
  std::ifstream maps(folder / "maps");
  for (std::string line; std::getline(maps, line);) {
    uint64_t start = 0;
    uint64_t end = 0;
    char dash = 0;
    std::string access;
    if (line.find(kLibraryName) == std::string::npos) continue;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> access;
    if (access != "rw-p" || end - start > kMostData) continue;
    std::vector<uint64_t> words((end - start) / sizeof(uint64_t));
    if (!read_at(memory, start, words.data(), end - start)) continue;
    if (const auto magic = std::ranges::find(words, os::Beacon::kMagic); words.end() - magic > 1)
      return magic[1];
  }
  return 0;
}

void add_private_records(std::vector<FoundRecord>& records) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const std::filesystem::path& folder = entry.path();
    const auto pid = static_cast<uint32_t>(std::strtoul(folder.filename().c_str(), nullptr, 10));
    std::ifstream memory;
    memory.rdbuf()->pubsetbuf(nullptr, 0);
    if (pid != 0) memory.open(folder / "mem", std::ios::binary);
    const uint64_t address = memory.is_open() ? follow_beacon(folder, memory) : 0;
    Record record;
    if (address == 0 || !read_at(memory, address, &record, sizeof record)) continue;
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
    const bool fits = segment.shm_segsz == sizeof(Record) || segment.shm_segsz == kFirstRecordSize;
    if (id < 0 || !fits || (segment.shm_perm.mode & SHM_DEST) == 0) continue;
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
