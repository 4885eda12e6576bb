// One event, as a line of JSON. docs/events.md lists its fields.
#pragma once

#include <span>
#include <string_view>

#include "base/text.h"
#include "config/options.h"
#include "os/output.h"
#include "report/scratch.h"
#include "report/verdict.h"

namespace secheap {

inline constexpr uint32_t kEventFormat = 1;
// By the number of an os::Action.
inline constexpr std::string_view kActionNames[] = {"",         "blocked", "audited",
                                                    "fallback", "refused", "crashed"};

// Writes a time such as 2026-03-01T17:05:09.250Z, from os::wall_clock().
void write_time(TextWriter& out, uint64_t milliseconds);

// The last fields of a violation's event. They have a fixed length, so that a log's line can be updated.
struct EventTail {
  uint64_t signature;
  uint64_t count;
  uint64_t last;

  void write(TextWriter& out) const;
};

struct LogPosition {
  os::Log log;
  uint64_t end;  // Zero if the line cannot be updated.
};

class Event {
 public:
  // Of this process, unless `image` names another.
  Event(Buffers& buffers, os::Action action, std::string_view kind, uint32_t pid = os::process_id(),
        std::string_view image = {});

  // An empty text is null.
  void add(std::string_view name, std::string_view text);

  // Adds the remaining fields, and writes the event to both logs.
  void send_notice(const Options& options);

  // For a violation these steps are apart.
  void finish(const Finding& finding, const Verdict& verdict, const EventTail& tail);
  LogPosition append_to_log(const Options& options) const;  // NOLINT(modernize-use-nodiscard)
  void send_to_system_log(const Options& options) const;

 private:
  TextWriter& field(std::string_view name);
  void add_frames(std::string_view name, std::span<const uintptr_t> frames);

  Buffers& buffers_;
  os::Action action_;
  Hash texts_;  // A notice's signature.
};

}  // namespace secheap
