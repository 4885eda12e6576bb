// What `status` learns of other processes: their records, which it distrusts, and what the system says.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/json.h"
#include "common/platform.h"
#include "os/identity.h"
#include "os/placement.h"
#include "report/status.h"

namespace secheap {

// What the system says of a live process.
struct LiveProcess {
  os::ProcessKey key;
  uint32_t parent_pid = 0;
  std::string image;
};

// Whether a user may mean this process by that name or path. linux/ and windows/ each provide it.
bool is_named(const LiveProcess& process, const std::string& name);

struct FoundRecord {
  LiveProcess process;
  std::string bytes;  // A copy, so that nothing changes between a check and its use.
  bool by_parent = false;
  std::string note = {};  // What the finder has seen of the process itself.
};

// The records that this user may read, and whose makers had the right to make them. linux/ and windows/ each
// provide it.
std::vector<FoundRecord> find_records();

// Bytes in each os::Area.
using MemoryByArea = std::array<uint64_t, 3>;

struct ProcessStatus {
  LiveProcess process;
  std::string version;
  Reason reason = Reason::kNone;
  std::optional<Profile> profile;  // None for a refusal.
  Profile requested_profile = Profile::kBalanced;
  OnViolation on_violation = OnViolation::kAbort;
  Engine engine = Engine::kDetours;
  uint64_t allocations = 0;
  uint64_t frees = 0;
  uint64_t violations = 0;
  uint64_t sweeps = 0;
  uint64_t longest_pause = 0;  // In microseconds.
  uint64_t pinned_bytes = 0;
  std::string hint = {};
  std::string note = {};
  Json overrides = Json::object();
  std::vector<std::string_view> unbounded = {};  // Copying functions that have no bounds in some C runtime.
  bool uses_system_heap = false;
  uint64_t served_families = 0;
  MemoryByArea own_memory = {};
};

// Nothing if the record is withdrawn, damaged, of another format, or not that process's.
std::optional<ProcessStatus> decode(const FoundRecord& found);

// A running program that has no record.
struct UnprotectedProcess {
  LiveProcess process;
  std::string_view reason;  // docs/commands.md lists the words.
  std::string note;
  bool is_certain = true;  // Otherwise the process may be protected all the same.
};

// The processes that are wanted, but never the kernel's own or this one. linux/ and windows/ each provide it.
std::vector<UnprotectedProcess> find_unprotected(const std::function<bool(const LiveProcess&)>& is_wanted);

// Makes the status partial if a module holds a private allocator, or if much memory bypasses SecHeap.
// The search is made from the outside, which costs the process nothing.
void look_for_private_allocator(ProcessStatus& status);

// Less memory than this is no sign of an allocator.
inline constexpr uint64_t kLeastBypass = uint64_t{16} << 20;

struct LoadedFile {
  std::string name;
  std::string identity;  // The same for one file in every process.
  fs::path path;
};

// linux/ and windows/ each provide the next two, which find nothing in a process closed to this user.

// `path` opens a regular file, for as long as the visit lasts.
void for_each_loaded_file(uint32_t pid, const std::function<void(const LoadedFile&)>& visit);

// For each os::Area, the private data that is in use, without stacks, modules' data and the system's heap.
MemoryByArea private_data_of(const ProcessStatus& status);

}  // namespace secheap
