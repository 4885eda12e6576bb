#include "report/report.h"

#include <atomic>

#include "config/active.h"
#include "os/output.h"
#include "os/system.h"
#include "report/escape.h"
#include "report/event.h"
#include "report/finding.h"
#include "report/scratch.h"
#include "report/stacks.h"
#include "report/status.h"

namespace secheap {
namespace {

constexpr uint32_t kMaxAudited = 1000;
// Never full, so a search always ends.
constexpr size_t kSeenSlots = 2048;

constinit std::atomic<uint64_t> seen[kSeenSlots] = {};
constinit std::atomic<uint32_t> seen_count{0};

bool is_new(uint64_t key) {
  key |= 1;
  for (auto slot = static_cast<size_t>(key >> 32); seen_count < kMaxAudited; ++slot) {
    uint64_t known = 0;
    if (seen[slot % kSeenSlots].compare_exchange_strong(known, key)) {
      if (++seen_count == kMaxAudited) warn("after the next report, further violations are only counted");
      return true;
    }
    if (known == key) break;
  }
  return false;
}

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
    if (locate_frame(frames[i], location)) {
      write_printable(out, location.module.view());
      out << "+0x" << Hex{location.offset};
      if (location.build_id.size() != 0) out << " (build id " << location.build_id.view() << ')';
    } else {
      out << "0x" << Hex{frames[i] - 1} << " (in no module)";
    }
    out << '\n';
  }
}

// In one write, so that the reports of two threads do not mix.
void print(const Finding& finding, Buffers& buffers) {
  write_headline(buffers.text, finding);
  write_stack(buffers, "", finding.frames());
  write_stack(buffers, "  allocated at\n", frames_of(finding.violation().stacks.allocated));
  write_stack(buffers, "  freed at\n", frames_of(finding.violation().stacks.freed));
  os::write_image_path(buffers.path);
  (buffers.text << "  process ").decimal(os::process_id()) << " (";
  write_printable(buffers.text, buffers.path.view());
  buffers.text << (is_auditing() ? ") carries on: audit mode\n" : ") is stopped\n");
  os::write_error(buffers.text.view());
}

SECHEAP_NOINLINE void print_headline(const Finding& finding) {
  Text<256> line;
  write_headline(line, finding);
  os::write_error(line.view());
}

void publish(const Finding& finding) {
  const Scratch scratch;
  if (!scratch) {
    print_headline(finding);
    return;
  }
  print(finding, *scratch);
  if (!is_auditing()) os::prepare_to_terminate();
  Event(*scratch, is_auditing() ? os::Action::kAudited : os::Action::kBlocked,
        name_of(finding.violation().kind))
      .send_finding(finding, active_options());
}

}  // namespace

void report(const Violation& violation) {
  count_violation();
  const Finding finding(violation);
  if (!is_auditing()) {
    publish(finding);
    os::terminate();
  }
  if (is_new(finding.key())) publish(finding);
}

SECHEAP_NOINLINE void warn(std::string_view message) {
  char line[512];
  TextWriter out(line, sizeof line);
  write_printable(out << "secheap: warning: ", message);
  line[out.size()] = '\n';  // In place of the NUL, so that a cut line ends too.
  os::write_error({line, out.size() + 1});
}

}  // namespace secheap
