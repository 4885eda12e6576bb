#include "common/records.h"

#include <sys/shm.h>

#include "linux/log_reach.h"
#include "linux/processes.h"

namespace secheap {
namespace {

// A process that was left alone says so in a record of its own, which then counts as a parent's.
FoundRecord found_in(const LiveProcess& process, const Record& record) {
  const bool refused = is_refusal(record.header.reason);
  return {process,
          std::string(reinterpret_cast<const char*>(&record), refused ? sizeof record.header : sizeof record),
          refused, refused ? "" : obstacle_to_events(process.key.pid, record)};
}

void add_private_records(std::vector<FoundRecord>& records) {
  for (const uint32_t pid : all_pids()) {
    ProcessMemory memory(pid);
    const uint64_t address = memory.follow_beacon();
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
