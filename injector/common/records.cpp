#include "common/records.h"

#include <algorithm>
#include <cstring>

#include "report/copiers.h"

namespace secheap {
namespace {

bool is_sound(const RecordHeader& header, bool by_parent) {
  return header.magic == kRecordMagic && header.format == kRecordFormat &&
         static_cast<size_t>(header.reason.load()) < std::size(kReasonNames) &&
         is_refusal(header.reason) == by_parent && header.profile <= Profile::kStrict &&
         header.requested_profile <= Profile::kStrict && header.on_violation <= OnViolation::kLog &&
         header.engine <= Engine::kIat;
}

}  // namespace

std::optional<ProcessStatus> decode(const FoundRecord& found) {
  const size_t size = found.by_parent ? sizeof(RecordHeader) : sizeof(Record);
  if (found.bytes.size() != size) return std::nullopt;
  Record record;
  std::memcpy(static_cast<void*>(&record), found.bytes.data(), size);
  const RecordHeader& header = record.header;
  // The pid is not compared: the system has named it, and a process in a container knows itself by another.
  if (!is_sound(header, found.by_parent) || header.start != found.process.key.start) return std::nullopt;

  ProcessStatus status{
      .process = found.process,
      .version = {std::begin(header.version), std::ranges::find(header.version, '\0')},
      .reason = header.reason,
      .requested_profile = header.requested_profile,
      .on_violation = header.on_violation,
      .engine = header.engine,
      .violations = header.violations.get(),
  };
  if (status.version.find_first_not_of("0123456789.") != std::string::npos) return std::nullopt;
  if (!found.by_parent) status.profile = header.profile;
  for (const Counters& lane : record.lanes) {
    status.allocations += lane.allocations.get();
    status.frees += lane.frees.get();
  }
  for (size_t i = 0; i < std::size(kCopierNames); ++i) {
    if ((record.lanes[0].unbounded >> i & 1) != 0) status.unbounded.push_back(kCopierNames[i]);
  }
  return status;
}

}  // namespace secheap
