#include "common/records.h"

#include <algorithm>
#include <cstring>

#include "common/settings.h"
#include "config/parser.h"
#include "report/status.h"

namespace secheap {
namespace {

std::string text_in(std::span<const char> field) { return {field.begin(), std::ranges::find(field, '\0')}; }

bool is_sound(const RecordHeader& header, bool by_parent) {
  return header.magic == kRecordMagic && header.format == kRecordFormat &&
         static_cast<size_t>(header.reason.load()) < std::size(kReasonNames) &&
         is_refusal(header.reason) == by_parent && header.profile <= Profile::kSweep &&
         header.requested_profile <= Profile::kSweep && header.on_violation <= OnViolation::kRehearse &&
         header.engine <= Engine::kIat;
}

}  // namespace

std::optional<ProcessStatus> decode(const FoundRecord& found) {
  Record record;
  std::memcpy(static_cast<void*>(&record), found.bytes.data(), smaller(found.bytes.size(), sizeof record));
  if (found.bytes.size() < (found.by_parent ? sizeof record.header : sizeof record)) return std::nullopt;
  const RecordHeader& header = record.header;
  // The pid is not compared: the system has named it, and a process in a container knows itself by another.
  if (!is_sound(header, found.by_parent) || header.start != found.process.key.start) return std::nullopt;

  ProcessStatus status{
      .process = found.process,
      .version = text_in(header.version),
      .reason = header.reason,
      .requested_profile = header.requested_profile,
      .on_violation = header.on_violation,
      .engine = header.engine,
      .violations = header.violations.get(),
  };
  if (status.version.find_first_not_of("0123456789.") != std::string::npos) return std::nullopt;
  if (!found.by_parent) status.profile = header.profile;
  for (const Counters& shard : record.shards) {
    status.allocations += shard.allocations.get();
    status.frees += shard.frees.get();
  }
  for (size_t i = 0; i < std::size(kCopyFunctionNames); ++i) {
    if ((record.shards[0].unbounded >> i & 1) != 0) status.unbounded.push_back(kCopyFunctionNames[i]);
  }
  status.sweeps = record.sweeps.get();
  status.longest_pause = record.longest_pause.get();
  status.pinned_bytes = record.pinned_bytes.get();
  status.hint = text_in(record.hint);
  status.note = text_in(record.note);
  if (!found.note.empty()) status.note += (status.note.empty() ? "" : "; ") + found.note;
  Options options;
  parse_options(text_in(record.overrides), options, [](void*, std::string_view) {}, nullptr);
  status.overrides = overrides_of(options);
  status.uses_system_heap = options.heap != HeapChoice::kSecure || status.profile == Profile::kCompat;
  status.served_families = record.served_families.get();
  std::ranges::copy(record.own_memory.peaks, status.own_memory.begin());
  return status;
}

}  // namespace secheap
