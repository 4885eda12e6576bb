// Status records, as their distrustful reader sees them.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/json.h"
#include "os/identity.h"
#include "report/record.h"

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

}  // namespace secheap
