#include "report/tally.h"

#include <atomic>

#include "config/active.h"
#include "os/system.h"
#include "report/event.h"
#include "report/lazy_table.h"
#include "report/stacks.h"
#include "report/warning.h"

namespace secheap {
namespace {

constexpr uint32_t kMostBugs = 1000;
// Never full, so a search always ends.
constexpr size_t kSlots = 2048;

// A process may be killed at any moment, so its first hits are each written at once.
constexpr uint64_t kPromptHits = 1000;
constexpr uint64_t kUpdateMilliseconds = 1000;
constexpr uint64_t kRepeatMilliseconds = 60000;

// How far one of the two logs has been told.
struct Told {
  uint64_t hits;
  uint64_t ticks;

  [[nodiscard]] bool is_due(uint64_t all_hits, uint64_t pause) const {
    return all_hits > hits && os::ticks() - ticks >= pause;
  }
};

class Bug {
 public:
  // True for the first hit in this process, whose caller goes on to begin(). A forked child starts anew.
  bool count() {
    const uint32_t pid = os::process_id();
    const uint64_t inherited = hits_;
    const bool is_first = pid_.exchange(pid) != pid;
    if (is_first) is_idle_ = false;
    hits_ += is_first ? 1 - inherited : 1;
    last_ = os::wall_clock();
    return is_first;
  }

  void begin(const Finding& finding, const Verdict& verdict) {
    verdict_ = verdict;
    frames_ = store_stack(finding.frames());
    // A sweep would take the addresses for the program's pointers, and the note is the caller's.
    violation_ = finding.violation();
    violation_.note = nullptr;
    violation_.block = pointer_to(finding.has_block() ? 1 : 0);
    violation_.address = pointer_to(finding.has_block() ? static_cast<uintptr_t>(finding.offset()) + 1 : 0);
    log_ = system_log_ = {};
    append(finding, 1);
    send(finding, 1);
    is_idle_ = true;
  }

  void update(bool is_final) {
    if (pid_ == 0 || pid_ != os::process_id() || !is_idle_.exchange(false)) return;
    const uint64_t hits = hits_;
    if (place_.end != 0 && log_.is_due(hits, is_final || hits <= kPromptHits ? 0 : kUpdateMilliseconds))
      amend(hits);
    const Finding finding(violation_, frames_of(frames_));
    const uint64_t pause = is_final ? 0 : kRepeatMilliseconds;
    if (place_.end == 0 && log_.is_due(hits, pause)) append(finding, hits);
    if (system_log_.is_due(hits, pause)) send(finding, hits);
    is_idle_ = true;
  }

 private:
  template <class Write>
  void tell(const Finding& finding, Told& told, uint64_t hits, Write write) {
    const Scratch scratch;
    if (!scratch) return;
    Event event(*scratch, os::Action::kAudited, name_of(violation_.kind));
    const EventTail tail{verdict_.signature, hits - told.hits, os::wall_clock()};
    event.finish(finding, verdict_, tail);
    write(event, tail);
    told = {hits, os::ticks()};
  }

  void append(const Finding& finding, uint64_t hits) {
    place_ = {};
    tell(finding, log_, hits, [this](const Event& event, const EventTail& tail) {
      place_ = event.append_to_log(active_options());
      tail_ = tail;
    });
  }

  void send(const Finding& finding, uint64_t hits) {
    if (active_options().system_log == 0) return;
    tell(finding, system_log_, hits,
         [](const Event& event, const EventTail& /*tail*/) { event.send_to_system_log(active_options()); });
  }

  void amend(uint64_t hits) {
    const EventTail newer{tail_.signature, tail_.count + hits - log_.hits, larger(last_.load(), tail_.last)};
    Text<os::kLongestAmendment> before;
    Text<os::kLongestAmendment> after;
    tail_.write(before);
    newer.write(after);
    if (before.size() == after.size() && os::amend_log(place_.log, place_.end, before.view(), after.view())) {
      tail_ = newer;
      log_ = {hits, os::ticks()};
    } else {
      place_ = {};
    }
  }

  std::atomic<uint32_t> pid_;
  std::atomic<uint64_t> hits_;
  std::atomic<uint64_t> last_;
  std::atomic<bool> is_idle_;  // Whoever clears it may use the rest.
  Violation violation_;
  Verdict verdict_;
  StackId frames_;
  LogPlace place_;
  EventTail tail_;  // As it stands at that place.
  Told log_;
  Told system_log_;
};

constinit std::atomic<uint64_t> keys[kSlots] = {};
constinit std::atomic<uint32_t> key_count{0};
constinit LazyTable<Bug, kSlots> bugs;

// kSlots if there are too many bugs.
size_t slot_for(uint64_t key, bool& is_new) {
  for (auto slot = static_cast<size_t>(key >> 32) % kSlots;; slot = (slot + 1) % kSlots) {
    uint64_t known = keys[slot];
    if (known == 0 && key_count >= kMostBugs) return kSlots;
    is_new = known == 0 && keys[slot].compare_exchange_strong(known, key);
    if (is_new && ++key_count == kMostBugs)
      warn("after the next report, further violations are only counted");
    if (is_new || known == key) return slot;
  }
}

}  // namespace

void tally(const Finding& finding, const Verdict& verdict, void (*print)(const Finding&, const Verdict&)) {
  // Hits that enforcement would treat differently are kept apart.
  const uint64_t key =
      verdict.signature << 3 | (verdict.is_listed ? 4U : 0U) | (verdict.is_containable ? 3U : 1U);
  bool is_new = false;
  const size_t slot = slot_for(key, is_new);
  if (slot == kSlots) return;
  Bug for_lack_of_memory{};
  Bug* table = bugs.get();
  if (table == nullptr && !is_new) return;
  Bug& bug = table != nullptr ? table[slot] : for_lack_of_memory;
  if (bug.count()) {
    print(finding, verdict);
    bug.begin(finding, verdict);
  }
  bug.update(false);
}

void flush_tallies() {
  const std::span<Bug> table = bugs.existing();
  for (size_t slot = 0; slot < table.size(); ++slot) {
    if (keys[slot] != 0) table[slot].update(true);
  }
}

}  // namespace secheap
