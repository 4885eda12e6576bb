#include "report/mitigation.h"

#include "config/tolerate.h"
#include "os/system.h"
#include "report/finding.h"
#include "report/scratch.h"
#include "report/stacks.h"

namespace secheap {
namespace {

constexpr Kind kMitigatedKinds[] = {Kind::kOverflow, Kind::kOverRead, Kind::kUseAfterFree};

// What a signature takes from a module. Each that has held code on a stack keeps its number, from 1 on.
struct CallingModule {
  std::atomic<bool> is_ready;
  uintptr_t bias;
  Text<256> name;
};

constexpr size_t kMostCallingModules = 1024;
constexpr size_t kKnownSites = size_t{1} << 15;

constinit LazyTable<CallingModule, kMostCallingModules> calling_modules;
constinit std::atomic<size_t> calling_module_count{1};
// The hash of a stack, with its mitigations in the lowest two bits.
constinit LazyTable<std::atomic<uint64_t>, kKnownSites> known_sites;

// Zero if there is no room.
uint32_t number_of_module(std::string_view name, uintptr_t bias) {
  CallingModule* table = violation_policy().lists_signatures ? calling_modules.get() : nullptr;
  if (table == nullptr) return 0;
  for (uint32_t number = 1; number < smaller(calling_module_count.load(), kMostCallingModules); ++number) {
    const CallingModule& module = table[number];
    if (module.is_ready && module.bias == bias && module.name.view() == name) return number;
  }
  const size_t number = calling_module_count++;
  if (number >= kMostCallingModules) return 0;
  *new (&table[number].name) Text<256> << name;
  table[number].bias = bias;
  table[number].is_ready = true;
  return static_cast<uint32_t>(number);
}

SECHEAP_COLD uint32_t look_up_code(uintptr_t pc) {
  os::Location location;
  const bool is_in_module = os::locate(pc, location);
  const std::string_view name = location.name.view();
  uint32_t traits =
      is_in_module ? number_of_module(name, pc - location.offset) << CallerCache::kTraitBits : 0;
  const auto holds = [&location](uintptr_t address) { return address - location.start < location.size; };
  const bool is_own_library =
      holds(reinterpret_cast<uintptr_t>(&look_up_code)) && !holds(os::program_address());
  if (name.starts_with("ld-linux")) traits |= CallerCache::kLoader;
  if (is_own_library || is_runtime_module(name)) return traits | CallerCache::kRuntime;
  for (const Kind kind : kMitigatedKinds) {
    if (lists_module(active_options().tolerate, name_of(kind), name, os::kIsWindows))
      traits |= mitigation_for(kind) >> kMitigationShift;
  }
  return traits;
}

// Finding::signature() for a stack whose modules have numbers. That one asks the system about each frame.
uint64_t sign_site(Kind kind, std::span<const uintptr_t> frames) {
  Hash hash;
  hash.add(name_of(kind));
  bool is_distinctive = false;
  for (const uintptr_t frame : frames) {
    const uint32_t traits = caller_cache.traits_of(frame - 1);
    const uint32_t number = traits >> CallerCache::kTraitBits;
    is_distinctive = number != 0 && (is_distinctive || (traits & CallerCache::kRuntime) == 0);
    if (number == 0) break;
    const CallingModule& module = calling_modules.get()[number];
    hash.add(module.name.view());
    hash.add(frame - 1 - module.bias);
  }
  if (is_distinctive) return hash.value();
  os::Location scratch;
  const Violation violation{kind, Noticed::kAtFree, nullptr};
  return Finding(violation, frames).signature(scratch);
}

SECHEAP_COLD StackId look_up_site(std::span<const uintptr_t> frames) {
  StackId found = 0;
  for (const Kind kind : kMitigatedKinds) {
    if (lists_signature(active_options().tolerate, sign_site(kind, frames))) found |= mitigation_for(kind);
  }
  return found;
}

SECHEAP_INLINE StackId mitigations_of_site() {
  uintptr_t frames[kSignatureFrames];
  // A signature has no more frames than were recorded.
  const size_t depth = smaller<size_t>(active_options().stack_depth - 1U, kSignatureFrames - 1) + 1;
  const std::span<const uintptr_t> stack(frames, os::capture_stack(frames, depth));
  const uint64_t hash =
      hash_of_stack(stack) + os::module_changes.load(std::memory_order_relaxed) * uint64_t{4};
  std::atomic<uint64_t>* table = known_sites.get();
  if (table == nullptr) return look_up_site(stack);
  std::atomic<uint64_t>& entry = table[hash >> (64 - std::countr_zero(kKnownSites))];
  const uint64_t difference = entry.load(std::memory_order_relaxed) ^ hash;
  if (difference <= 3) [[likely]]
    return static_cast<StackId>(difference) << kMitigationShift;
  const StackId found = look_up_site(stack);
  entry.store(hash ^ found >> kMitigationShift, std::memory_order_relaxed);
  return found;
}

// The runtimes have no mitigations of their own. Most are left within the first few frames.
SECHEAP_INLINE uint32_t traits_past_runtimes() {
  uintptr_t frames[kDepthPastRuntimes];
  size_t at = 0;
  for (const size_t depth : {size_t{3}, std::size(frames)}) {
    for (const size_t count = os::capture_stack(frames, depth); at < count; ++at) {
      const uint32_t traits = caller_cache.traits_of(frames[at] - 1);
      // Linux's loader gives no notice, but it allocates for each module that comes, and frees for each that
      // goes.
      if (at == 0 && (traits & CallerCache::kLoader) != 0) ++os::module_changes;
      if ((traits & CallerCache::kRuntime) == 0) return traits;
    }
    if (at < depth) break;
  }
  return 0;
}

}  // namespace

uint32_t CallerCache::traits_of(uintptr_t pc) {
  const uint64_t tag = tag_of(pc);
  std::atomic<uint64_t>& entry = entries_[index_of(pc)];
  const uint64_t difference = entry.load(std::memory_order_relaxed) ^ tag;
  if (difference <= kValueMask) [[likely]]
    return static_cast<uint32_t>(difference);
  const uint32_t traits = look_up_code(pc);
  entry.store(tag | traits, std::memory_order_relaxed);
  return traits;
}

StackId mitigations_for_call(StackId wanted, bool by_signature, uintptr_t return_address) {
  uint32_t traits = return_address != 0 ? caller_cache.traits_of(return_address) : CallerCache::kRuntime;
  if ((traits & CallerCache::kRuntime) != 0) traits = traits_past_runtimes();
  return (traits << kMitigationShift | (by_signature ? mitigations_of_site() : 0)) & wanted;
}

StackId record_mitigated_stack(StackId mitigations) {
  return record_stack(recorded_depth() != 0 ? recorded_depth() : kDepthPastRuntimes) | mitigations;
}

}  // namespace secheap
