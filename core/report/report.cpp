#include "report/report.h"

#include "base/text.h"
#include "config/active.h"
#include "config/options.h"
#include "os/output.h"
#include "os/system.h"
#include "report/event.h"
#include "report/modules.h"
#include "report/scratch.h"
#include "report/stacks.h"
#include "report/status.h"
#include "report/tally.h"

namespace secheap {
namespace {

void write_headline(TextWriter& out, const Finding& finding) {
  const Violation& violation = finding.violation();
  out << "secheap: " << name_of(violation.kind) << " at 0x" << Hex{address_of(violation.address)};
  if (finding.has_block()) {
    (out << ": block size ").decimal(violation.size);
    (out << ", offset ").signed_decimal(finding.offset());
  } else {
    out << ": no known block";
  }
  out << ", noticed at " << name_of(violation.noticed);
  if (violation.note != nullptr) out << " (" << violation.note << ')';
  out << '\n';
}

void write_stack(Buffers& buffers, std::string_view title, std::span<const uintptr_t> frames) {
  if (frames.empty()) return;
  TextWriter& out = buffers.text << title;
  os::Location& location = buffers.location;
  for (size_t i = 0; i < frames.size(); ++i) {
    (out << "    #").decimal(i) << ' ';
    if (locate_frame_fully(frames[i], buffers)) {
      write_printable(out, location.module.view());
      out << "+0x" << Hex{location.offset};
      if (location.build_id.size() != 0) out << " (build id " << location.build_id.view() << ')';
    } else {
      out << "0x" << Hex{frames[i] - 1} << " (in no module)";
    }
    out << '\n';
  }
}

SECHEAP_NOINLINE void print_headline(const Finding& finding) {
  Text<256> line;
  write_headline(line, finding);
  os::write_error(line.view());
}

// In one write, so that the reports of two threads do not mix.
void print(const Finding& finding, const Verdict& verdict) {
  const Scratch scratch;
  if (!scratch) return print_headline(finding);
  Buffers& buffers = *scratch;
  write_headline(buffers.text, finding);
  write_stack(buffers, "", finding.frames());
  write_stack(buffers, "  allocated at\n", frames_of(finding.violation().stacks.allocated));
  write_stack(buffers, "  freed at\n", frames_of(finding.violation().stacks.freed));
  os::write_image_path(buffers.path);
  (buffers.text << "  process ").decimal(os::process_id()) << " (";
  write_printable(buffers.text, buffers.path.view());
  buffers.text << ") " << verdict.outcome() << '\n';
  os::write_error(buffers.text.view());
}

void log_blocked(const Finding& finding, const Verdict& verdict) {
  const Scratch scratch;
  if (!scratch) return;
  Event event(*scratch, os::Action::kBlocked, name_of(finding.violation().kind));
  event.finish(finding, verdict, {verdict.signature, 1, os::wall_clock()});
  event.append_to_log(active_options());
  event.send_to_system_log(active_options());
}

}  // namespace

bool report(const Violation& violation) {
  count_violation();
  const Finding finding(violation);
  const Verdict verdict = judge(finding);
  if (!verdict.stops()) {
    tally(finding, verdict, print);
    return verdict.is_tolerated();
  }
  print(finding, verdict);
  os::prepare_to_terminate();
  log_blocked(finding, verdict);
  flush_tallies();
  os::terminate();
}

void announce_ignored_setting() {
  const Scratch scratch;
  if (!scratch) return;
  Event event(*scratch, os::Action::kFallback, "fallback");
  event.add("reason", "fallback");
  event.add("requested_profile", name_of(active_options().profile));
  event.add("profile", name_of(active_options().profile));
  Text<kOptionErrorCapacity + 32> note;
  event.add("note", (note << "a setting is ignored: " << active_options().first_error).view());
  event.send_notice(active_options());
}

}  // namespace secheap
