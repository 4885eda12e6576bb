#include "report/status.h"

#include "config/active.h"
#include "config/options.h"
#include "config/parser.h"
#include "os/output.h"
#include "os/platform.h"
#include "os/shared_memory.h"
#include "report/event.h"
#include "report/report.h"
#include "report/scratch.h"

namespace secheap {
namespace {

constinit Record private_record;
constinit Record* record = &private_record;
constinit bool is_started = false;
constinit bool is_shared = false;
constinit std::atomic<Reason> lasting_reason{Reason::kNone};
// A forked child needs these after the parent's record has gone from under it, and the parent may change that
// record in the meantime.
constinit RecordHeader& own = private_record.header;

void publish(RecordHeader& header, const os::ProcessKey& key, const Options& options, Profile requested) {
  header.format = kRecordFormat;
  header.pid = key.pid;
  header.start = key.start;
  header.requested_profile = requested;
  header.on_violation = options.on_violation;
  header.engine = options.engine;
  TextWriter(header.version, sizeof header.version) << SECHEAP_VERSION;
  header.magic.store(kRecordMagic, std::memory_order_release);
}

void copy_advice() {
  if (record == &private_record) return;
  record->served_families.set(private_record.served_families.get());
  std::memcpy(record->hint, private_record.hint, sizeof record->hint);
  std::memcpy(record->note, private_record.note, sizeof record->note);
}

void publish_own(const os::ProcessKey& key) {
  record->header.reason = own.reason.load();
  record->header.profile = own.profile.load();
  TextWriter overrides(record->overrides, sizeof record->overrides);
  write_options(overrides, active_options());
  copy_advice();
  os::show_own_memory(record->own_memory);
  publish(record->header, key, active_options(), own.requested_profile);
}

// A private allocator leaves the most uncovered; blocks from before an attach, the least.
int weight_of(Reason reason) {
  if (is_refusal(reason)) return 4;
  if (reason == Reason::kPrivateAllocator) return 3;
  if (reason == Reason::kFallback) return 2;
  return reason == Reason::kNone ? 0 : 1;
}

void keep_heavier(std::atomic<Reason>& kept, Reason reason) {
  Reason old = kept;
  while (weight_of(old) < weight_of(reason) && !kept.compare_exchange_weak(old, reason)) {
  }
}

void log_fallback(Profile requested, Profile now, std::string_view cause) {
  const Scratch scratch;
  if (!scratch) return;
  Event event(*scratch, os::Action::kFallback, "fallback");
  event.add("reason", name_of(Reason::kFallback));
  event.add("requested_profile", name_of(requested));
  event.add("profile", name_of(now));
  event.add("note", cause);
  event.send_notice(active_options());
}

}  // namespace

void start_status(Profile requested) {
  const Options& options = active_options();
  os::find_logs(options.log_path);
  is_started = true;
  own.requested_profile = requested;
  own.profile = options.profile;
  if (options.publish_status == 0) return;

  const os::ProcessKey key = os::key_of(os::process_id());
  void* shared = os::share_memory(key, sizeof(Record));
  is_shared = shared != nullptr;
  if (is_shared) record = static_cast<Record*>(shared);
  os::set_record_locator(record);
  publish_own(key);
}

void renew_status() {
  if (!is_shared) {
    for (Counter* counter : {&record->header.violations, &record->sweeps, &record->longest_pause})
      counter->reset();
    for (Counters& shard : record->shards) {
      shard.allocations.reset();
      shard.frees.reset();
    }
    return;
  }
  const os::Sharing sharing = os::share_memory_again(record, sizeof(Record));
  is_shared = sharing == os::Sharing::kShared;
  if (sharing == os::Sharing::kWithParent) os::set_record_locator(nullptr);
  // Private memory needs no key: its reader knows whose it is.
  if (sharing != os::Sharing::kWithParent)
    publish_own(is_shared ? os::key_of(os::process_id()) : os::ProcessKey{});
}

void withdraw_status() {
  // On Linux the record goes with the process, and the child of a vfork would clear its parent's.
  if (os::kIsWindows && is_shared) record->header.magic = 0;
}

Counters& counters(size_t shard) { return record->shards[shard]; }
void count_violation() { record->header.violations.bump_shared(); }
uint64_t violation_count() { return record->header.violations.get(); }

void note_pause(uint64_t microseconds) {
  record->longest_pause.set(larger(record->longest_pause.get(), microseconds));
}

void note_sweep(size_t pinned_bytes) {
  record->sweeps.bump();
  note_pinned(pinned_bytes);
}

void note_pinned(size_t bytes) { record->pinned_bytes.set(bytes); }

void publish_pooled(bool is_pooled) {
  for (std::atomic<Reason>* shown : {&own.reason, &record->header.reason}) {
    *shown = is_pooled ? Reason::kPrivateAllocator : Reason::kNone;
    keep_heavier(*shown, lasting_reason);
  }
}

void publish_advice(std::string_view hint, std::string_view note) {
  TextWriter(private_record.hint, sizeof private_record.hint) << hint;
  TextWriter(private_record.note, sizeof private_record.note) << note;
  copy_advice();
}

void publish_served(uint32_t families) {
  private_record.served_families.set(private_record.served_families.get() | families);
  copy_advice();
}

void publish_partial(Reason reason) {
  keep_heavier(lasting_reason, reason);
  keep_heavier(own.reason, reason);
  keep_heavier(record->header.reason, reason);
}

void publish_unbounded(uint32_t functions) {
  counters(0).unbounded |= functions;
  publish_partial(Reason::kFallback);
}

void announce_fallback(Profile now, std::string_view cause) {
  now = smaller(now, own.profile.load());  // An earlier fallback may have gone further.
  own.profile = now;
  record->header.profile = now;
  publish_partial(Reason::kFallback);

  Text<256> message;
  message << "fallback to the " << name_of(now) << " profile: " << cause;
  warn(message.view());

  log_fallback(own.requested_profile, now, cause);
}

void announce_ignored_setting() {
  Text<kOptionErrorCapacity + 32> note;
  note << "a setting is ignored: " << active_options().first_error;
  log_fallback(active_options().profile, active_options().profile, note.view());
}

void publish_refusal(uint32_t pid, std::string_view image, Reason reason, const Options& options,
                     std::string_view cause) {
  const os::ProcessKey key = os::key_of(pid);
  if (key.start != 0 && options.publish_status != 0) {
    RecordHeader header;
    header.reason = reason;
    publish(header, key, options, options.profile);
    os::share_for_child(key, &header, sizeof header);
  }

  if (!is_started) os::find_logs(options.log_path);
  const Scratch scratch;
  if (!scratch) return;
  Event event(*scratch, os::Action::kRefused, "refused", pid, image);
  event.add("reason", name_of(reason));
  event.add("requested_profile", name_of(options.profile));
  event.add("note", cause);
  event.send_notice(options);
}

}  // namespace secheap
