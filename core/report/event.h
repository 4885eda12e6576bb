// One event, as a line of JSON. docs/reports.md lists its fields.
#pragma once

#include <span>
#include <string_view>

#include "config/options.h"
#include "os/output.h"
#include "report/finding.h"
#include "report/hash.h"
#include "report/scratch.h"

namespace secheap {

inline constexpr uint32_t kEventFormat = 1;
// By the number of an os::Action.
inline constexpr std::string_view kActionNames[] = {"", "blocked", "audited", "fallback", "refused"};

// Such as 2026-03-01T17:05:09.250Z, from os::wall_clock().
void write_time(TextWriter& out, uint64_t milliseconds);

class Event {
 public:
  // Of this process, unless `image` names another.
  Event(Buffers& buffers, os::Action action, std::string_view kind, uint32_t pid = os::process_id(),
        std::string_view image = {});

  // An empty text is null.
  void add(std::string_view name, std::string_view text);

  // Each adds the remaining fields, and writes the event.
  void send_finding(const Finding& finding, const Options& options);
  void send_notice(const Options& options);

 private:
  TextWriter& field(std::string_view name);
  void add_frames(std::string_view name, std::span<const uintptr_t> frames);
  void send(uint64_t signature, const Options& options);

  Buffers& buffers_;
  os::Action action_;
  Hash texts_;  // A notice's signature.
};

}  // namespace secheap
