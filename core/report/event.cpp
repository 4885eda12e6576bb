#include "report/event.h"

#include <atomic>

#include "base/text.h"
#include "config/active.h"
#include "report/report.h"
#include "report/stacks.h"
#include "report/status.h"

namespace secheap {
namespace {

// A stack ends where it has taken this much. So a line always fits its buffer, and with paths of a usual
// length it fits one syslog message.
constexpr size_t kStackBudget = 2400;

uint32_t days_in(uint32_t year, uint32_t month) {
  static constexpr uint8_t kDays[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  const bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  return kDays[month] + (month == 1 && is_leap ? 1U : 0U);
}

void write_text(TextWriter& out, std::string_view text) {
  if (text.empty()) {
    out << "null";
  } else {
    write_json_string(out, slice(text, 0, smaller(text.size(), kKiB)));
  }
}

}  // namespace

void write_time(TextWriter& out, uint64_t milliseconds) {
  constexpr uint32_t kDay = 24 * 3600 * 1000;
  auto day = static_cast<uint32_t>(milliseconds / kDay);
  const auto in_day = static_cast<uint32_t>(milliseconds % kDay);
  uint32_t year = 1970;
  uint32_t month = 0;
  while (day >= days_in(year, month)) {
    day -= days_in(year, month);
    month = (month + 1) % 12;
    if (month == 0) ++year;
  }
  out.decimal(year, 4) << '-';
  out.decimal(month + 1, 2) << '-';
  out.decimal(day + 1, 2) << 'T';
  out.decimal(in_day / 3600000, 2) << ':';
  out.decimal(in_day / 60000 % 60, 2) << ':';
  out.decimal(in_day / 1000 % 60, 2) << '.';
  out.decimal(in_day % 1000, 3) << 'Z';
}

void EventTail::write(TextWriter& out) const {
  constexpr size_t kCountWidth = 15;
  out << R"(,"signature":")" << Hex{signature, 16};
  write_time(out << R"(","last":")", last);
  const size_t end = (out << R"(","count":)").size() + kCountWidth;
  for (out.decimal(count); out.size() < end && !out.truncated();) out << ' ';
  out << "}\n";
}

Event::Event(Buffers& buffers, os::Action action, std::string_view kind, uint32_t pid, std::string_view image)
    : buffers_(buffers), action_(action) {
  buffers.text.clear();
  buffers.path.clear();
  if (image.empty() && pid == os::process_id()) os::write_image_path(buffers.path);
  buffers.path << image;

  (buffers.text << R"({"format":)").decimal(kEventFormat);
  write_time(field("time") << '"', os::wall_clock());
  buffers.text << '"';
  const auto add_fact = [this](std::string_view name, void (*write)(TextWriter&), bool is_known) {
    Text<256> fact;
    if (is_known) write(fact);
    write_text(field(name), fact.view());
  };
  const bool is_own = image.empty() && pid == os::process_id();
  add_fact("host", os::write_host_name, true);
  add_fact("user", os::write_user, pid == 0 || pid == os::process_id());
  field("pid").decimal(pid);
  const uint32_t thread = is_own ? os::thread_id() : 0;
  thread != 0 ? field("thread").decimal(thread) : field("thread") << "null";
  write_json_string(field("image"), buffers.path.view());
  add_fact("file_version", os::write_file_version, is_own);
  texts_.add(base_name(buffers.path.view(), true));
  write_json_string(field("version"), SECHEAP_VERSION);
  add("kind", kind);
  add("action", kActionNames[static_cast<size_t>(action)]);
}

TextWriter& Event::field(std::string_view name) { return buffers_.text << ",\"" << name << "\":"; }

void Event::add(std::string_view name, std::string_view text) {
  texts_.add(text);
  write_text(field(name), text);
}

void Event::add_frames(std::string_view name, std::span<const uintptr_t> frames) {
  TextWriter& out = field(name) << '[';
  os::Location& location = buffers_.location;
  const size_t start = out.size();
  for (const uintptr_t frame : frames) {
    if (out.size() - start > kStackBudget) break;
    out << (out.size() == start ? "" : ",") << R"({"module":)";
    if (locate_frame_fully(frame, buffers_)) {
      write_json_string(out, location.module.view());
      field("offset") << "\"0x" << Hex{location.offset} << '"';
    } else {
      out << R"(null,"offset":null)";  // An address would give away the layout of a process that still runs.
    }
    add("build_id", location.build_id.view());
    out << '}';
  }
  out << ']';
}

void Event::finish(const Finding& finding, const Verdict& verdict, const EventTail& tail) {
  const Violation& violation = finding.violation();
  if (finding.has_block()) {
    field("size").decimal(violation.size);
    field("offset").signed_decimal(finding.offset());
  } else {
    buffers_.text << R"(,"size":null,"offset":null)";
  }
  add("noticed", name_of(violation.noticed));
  add("note", violation.note != nullptr ? violation.note : "");
  add_frames("frames", finding.frames());
  add_frames("allocated_at", frames_of(violation.stacks.allocated));
  add_frames("freed_at", frames_of(violation.stacks.freed));
  os::Location& location = buffers_.location;
  add("module", finding.locate_module_for_entry(location) ? location.name.view() : "");
  field("containable") << (verdict.is_containable ? "true" : "false");
  field("tolerated") << (verdict.is_tolerated() ? "true" : "false");
  if (wants_late_signature(violation))
    field("late_signature") << '"' << Hex{finding.late_signature(location), 16} << '"';
  tail.write(buffers_.text);
}

void Event::send_notice(const Options& options) {
  buffers_.text << R"(,"size":null,"offset":null,"frames":[])";
  field("signature") << '"' << Hex{texts_.value(), 16} << "\"}\n";
  append_to_log(options);
  send_to_system_log(options);
}

LogPosition Event::append_to_log(const Options& options) const {
  static constinit std::atomic<bool> has_warned{false};
  for (const os::Log log : os::kLogs) {
    if (log == os::Log::kChosen && options.log_path[0] == '\0') continue;
    if (uint64_t end = 0; os::append_to_log(log, buffers_.text.view(), end)) {
      counters(0).cannot_log = 0;
      return {log, end};
    }
    if (log == os::Log::kChosen)
      warn("log_path cannot be written, or is not safe for an elevated process; trying the usual log");
  }
  counters(0).cannot_log = 1;
  if (!has_warned.exchange(true))
    warn("an event is not in the log: its folder is unsafe, cannot be written, or lies outside this sandbox");
  return {};
}

void Event::send_to_system_log(const Options& options) const {
  const std::string_view line = buffers_.text.view();
  if (options.system_log != 0) os::send_to_system_log(action_, slice(line, 0, line.size() - 1));
}

}  // namespace secheap
