#include "api/allocators/replacement.h"

#include <algorithm>

#include "api/allocators/handlers.h"
#include "api/coverage.h"
#include "config/active.h"
#include "heap/front/heap.h"
#include "os/platform.h"
#include "report/status.h"

namespace secheap::allocators {
namespace {

static_assert(kMaxRows <= kMaxPatches);

using Name = Text<sizeof Signature::name + 8>;

// A function by which each allocator's replaced module is known.
constinit void* replaced[kAllocatorCount]{};

// Calls test(word) until it is true.
template <class Test>
bool any_word(std::string_view list, Test test) {
  for (size_t at = 0, end = 0; at < list.size(); at = end + 1) {
    end = smaller(list.find(' ', at), list.size());
    if (test(slice(list, at, end))) return true;
  }
  return false;
}

bool is_listed(std::string_view list, std::string_view name) {
  return any_word(list, [name](std::string_view pattern) { return matches_pattern(pattern, name, false); });
}

void* find(const LoadedModule& module, std::string_view prefix, std::string_view name) {
  Name whole;
  return module.find((whole << prefix << name).c_str());
}

void* find_either(const LoadedModule& module, const Allocator& allocator, std::string_view name) {
  void* prefixed = find(module, allocator.prefix, name);
  return prefixed != nullptr ? prefixed : find(module, {}, name);
}

void* marker_of(const LoadedModule& module, const Allocator& allocator) {
  // SpiderMonkey as a library has the arenas' functions, but they call the system's malloc.
  if (allocator.prefix[0] == '\0' && module.find("malloc") == nullptr && module.find("free") == nullptr)
    return nullptr;
  void* found = nullptr;
  any_word(allocator.markers,
           [&](std::string_view name) { return (found = find(module, {}, name)) != nullptr; });
  return found;
}

bool has_row(const Allocator& allocator, std::string_view name) {
  const std::string_view prefix = allocator.prefix;
  for (size_t index = 0; index < row_count(allocator); ++index) {
    const auto [signature, is_prefixed] = row_of(allocator, index);
    if (is_prefixed ? name.starts_with(prefix) && slice(name, prefix.size(), name.size()) == signature.name
                    : name == signature.name)
      return true;
  }
  return false;
}

bool has_known_functions(const LoadedModule& module, const Allocator& allocator, TextWriter& cause) {
  const auto lacks = [&](std::string_view name) {
    if (find_either(module, allocator, name) != nullptr) return false;
    cause << "it lacks " << name;
    return true;
  };
  for (size_t index = 0; index < row_count(allocator); ++index) {
    if (const Signature& signature = row_of(allocator, index).signature;
        signature.has(kRequired) && lacks(signature.name))
      return false;
  }
  if (any_word(allocator.needed, lacks)) return false;

  const auto is_unknown = [](const void* context, const char* name) {
    const Allocator& known = *static_cast<const Allocator*>(context);
    return is_listed(known.guarded, name) && !is_listed(known.harmless, name) && !has_row(known, name);
  };
  const char* unknown = module.find_name(is_unknown, &allocator);
  if (unknown != nullptr) cause << "its function " << unknown << " is unknown";
  return unknown == nullptr;
}

// Writes the major and minor version, or nothing if the allocator does not tell them.
void write_version(const LoadedModule& module, AllocatorId id, TextWriter& version) {
  int major = 0;
  int minor = 0;
  if (void* tell = module.find("mi_version"); id == kMimalloc && tell != nullptr) {
    // 2.0.9 is 209, 3.2.7 is 3207, and 3.4.1 is 30401.
    const int number = reinterpret_cast<int (*)()>(tell)();
    const int minors = number < 10000 ? 10 : 100;
    const int both = number / (number < 1000 ? 10 : 100);
    major = both / minors;
    minor = both % minors;
  }
  if (void* tell = module.find("tc_version"); id == kTcmalloc && tell != nullptr)
    reinterpret_cast<const char* (*)(int*, int*, const char**)>(tell)(&major, &minor, nullptr);
  if (major != 0) (version.signed_decimal(major) << '.').signed_decimal(minor);
  // Asking starts jemalloc, which on Windows needs a C runtime that has not started yet.
  if (void* control = find_either(module, kAllocators[kJemalloc], "mallctl");
      id == kJemalloc && control != nullptr && !os::kIsWindows) {
    const char* text = "";
    size_t size = sizeof(const void*);
    reinterpret_cast<int (*)(const char*, void*, size_t*, void*, size_t)>(control)(
        "version", static_cast<void*>(&text), &size, nullptr, 0);
    const std::string_view whole = text;
    version << slice(whole, 0, smaller(whole.find('.', whole.find('.') + 1), whole.size()));
  }
}

bool has_known_version(const LoadedModule& module, AllocatorId id, TextWriter& cause) {
  const std::string_view known = kAllocators[id].versions;
  Text<24> version;
  write_version(module, id, version);
  if (known.empty() || is_listed(known, version.view())) return true;
  if (version.size() == 0) {
    cause << "it does not tell its version";
  } else {
    cause << "its version, " << version.view() << ", is not among " << known;
  }
  return false;
}

bool may_replace(const LoadedModule& module, AllocatorId id, TextWriter& cause) {
  const Options& options = active_options();
  if (options.heap != HeapChoice::kSecure) {
    cause << "that needs SecHeap's own heap, which compat does not use";
  } else if (id == kFirefox && options.wipe_on_free == 0 && options.aliases == 0) {
    cause << "it poisons freed blocks, and these settings do not wipe them";
  } else if (replaced[id] != nullptr) {
    cause << "the process has two copies of it";
  }
  return cause.size() == 0 && has_known_version(module, id, cause) &&
         has_known_functions(module, kAllocators[id], cause);
}

// A program that has the allocator under its prefix may have quite another malloc.
bool owns_plain_names(const LoadedModule& module, const Allocator& allocator) {
  const void* prefixed = find(module, allocator.prefix, "malloc");
  return !module.is_program() || prefixed == nullptr || prefixed == module.find("malloc");
}

// Names that share their code are patched once, as the first of them.
bool replace(const LoadedModule& module, AllocatorId id, TextWriter& cause) {
  const Allocator& allocator = kAllocators[id];
  const bool has_plain_names = owns_plain_names(module, allocator);
  const std::span<void*> functions(originals.value[id]);
  Patch patches[kMaxPatches];
  size_t count = 0;
  // tcmalloc starts in its first allocation, and its other functions allocate until it has.
  if (id == kTcmalloc && !os::kIsWindows) {
    reinterpret_cast<void (*)(void*)>(find_either(module, allocator, "free"))(
        reinterpret_cast<void* (*)(size_t)>(find_either(module, allocator, "malloc"))(1));
  }
  if (!originals.unseal()) {
    cause << "the system refuses to protect pages";
    return false;
  }
  for (size_t row = 0; row < row_count(allocator); ++row) {
    const auto [signature, is_prefixed] = row_of(allocator, row);
    const bool is_own =
        &signature >= allocator.own.data() && &signature <= &allocator.own.back() && !allocator.prefixes_own;
    void* function = is_prefixed || is_own || has_plain_names
                         ? find(module, is_prefixed ? allocator.prefix : "", signature.name)
                         : nullptr;
    if (function == nullptr || std::ranges::find(functions, function) != functions.end()) continue;
    functions[row] = function;
    patches[count++] = {signature.name, &functions[row], handler_of(id, row)};
  }
  passes_through[id] = false;
  const bool is_applied = module.apply({patches, count}, cause);
  if (!is_applied) std::ranges::fill(functions, nullptr);
  originals.seal();
  return is_applied;
}

}  // namespace

Outcome inspect(const LoadedModule& module) {
  Outcome outcome;
  for (const AllocatorId id : {kFirefox, kJemalloc, kTcmalloc, kMimalloc}) {
    const Allocator& allocator = kAllocators[id];
    void* marker = marker_of(module, allocator);
    if (marker == nullptr) continue;
    outcome.has_allocator = true;
    if (marker == replaced[id]) continue;
    Text<160> cause;
    if (!coverage::replaces_allocators()) {
      coverage::note_kept_allocator(allocator.name);
    } else if (may_replace(module, id, cause) && replace(module, id, cause)) {
      if (id == kFirefox) heap::expect_partitions();
      replaced[id] = marker;
      outcome.is_served = true;
      publish_served(1U << id);
      outcome.serves_malloc |= module.find("malloc") != nullptr && owns_plain_names(module, allocator);
    } else {
      coverage::note_unserved_allocator(allocator.name, cause.view());
    }
  }
  return outcome;
}

void forget(const LoadedModule& module, void (*revert)(std::span<const Patch> patches)) {
  for (const AllocatorId id : {kFirefox, kJemalloc, kTcmalloc, kMimalloc}) {
    if (replaced[id] == nullptr || marker_of(module, kAllocators[id]) != replaced[id]) continue;
    if (!originals.unseal()) return;
    Patch patches[kMaxPatches];
    size_t count = 0;
    for (size_t row = 0; row < kMaxRows; ++row) {
      if (void*& original = originals.value[id][row]; original != nullptr)
        patches[count++] = {"", &original, handler_of(id, row)};
    }
    revert({patches, count});
    std::ranges::fill(originals.value[id], nullptr);
    originals.seal();
    replaced[id] = nullptr;
  }
}

}  // namespace secheap::allocators
