// What `secheap run` does under --error-exitcode and --debug, on both systems.
#include "common/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "common/platform.h"
#include "common/terminal.h"
#include "symbols/symbols.h"

namespace secheap {
namespace {

constexpr std::chrono::milliseconds kInboxPeriod{20};

}  // namespace

Supervisor::Supervisor(std::optional<int> error_code, bool prints_reports)
    : error_code_(error_code), prints_reports_(prints_reports) {
  std::random_device random;
  const NamedMemory memory = make_named_memory(fmt::format("{:08x}{:08x}", random(), random()),
                                               prints_reports ? sizeof(Inbox) : offsetof(Inbox, slots));
  inbox_ = std::static_pointer_cast<Inbox>(memory.start);
  inbox_->magic = kInboxMagic;
  inbox_->takes_reports = prints_reports ? 1U : 0U;
  const std::string outer = environment_variable(kSupervisorsVariable).value_or("");
  names_ = memory.name + (outer.empty() ? "" : ",") + outer;
  if (names_.size() >= kSupervisorsCapacity || std::ranges::count(names_, ',') >= ptrdiff_t{kMostSupervisors})
    throw std::runtime_error("too many runs with --error-exitcode or --debug lie within each other");
}

void Supervisor::start() {
  if (!prints_reports_) return;
  printer_ = std::thread([this] {
    for (; !is_ending_; std::this_thread::sleep_for(kInboxPeriod)) print_waiting_reports();
  });
}

std::optional<int> Supervisor::finish() {
  if (!inbox_) return std::nullopt;
  const bool had_violation = inbox_->had_violation != 0;
  inbox_->takes_reports = 0;
  is_ending_ = true;
  if (printer_.joinable()) printer_.join();
  if (prints_reports_) print_waiting_reports();
  inbox_.reset();
  return had_violation ? error_code_ : std::nullopt;
}

// The program can write anything into the inbox.
void Supervisor::print_waiting_reports() const {
  std::string text;
  const size_t oldest = inbox_->next_slot;
  for (size_t index = oldest; index < oldest + std::size(inbox_->slots); ++index) {
    Inbox::Slot& slot = inbox_->slots[index % std::size(inbox_->slots)];
    uint32_t size = slot.size;
    if (size == 0 || size > sizeof slot.text || !slot.size.compare_exchange_strong(size, Inbox::Slot::kBusy))
      continue;
    text.append(slot.text, size);
    slot.size = 0;
  }
  if (text.empty()) return;
  Symbols symbols;
  try {
    symbols = resolve_frames(frames_in(text));
  } catch (const std::exception& error) {
    complain(std::string("warning: ") + error.what());
  }
  write_stream(Stream::kError, with_source_lines(text, symbols));
}

}  // namespace secheap
