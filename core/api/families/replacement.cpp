#include "api/families/replacement.h"

#include <algorithm>

#include "api/coverage.h"
#include "api/families/handlers.h"
#include "config/active.h"
#include "heap/front/heap.h"
#include "os/platform.h"
#include "report/status.h"

namespace secheap::families {
namespace {

static_assert(kMostRows <= kMostPatches);

using Name = Text<sizeof Entry::name + 8>;

// A function by which each family's replaced module is known.
constinit void* replaced[kFamilyCount]{};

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
  return any_word(list, [name](std::string_view pattern) {
    if (pattern.front() == '*') return name.ends_with(slice(pattern, 1, pattern.size()));
    return pattern.back() == '*' ? name.starts_with(slice(pattern, 0, pattern.size() - 1)) : name == pattern;
  });
}

void* find(const Exporter& module, std::string_view prefix, std::string_view name) {
  Name whole;
  return module.find((whole << prefix << name).c_str());
}

void* find_either(const Exporter& module, const Family& family, std::string_view name) {
  void* prefixed = find(module, family.prefix, name);
  return prefixed != nullptr ? prefixed : find(module, {}, name);
}

void* marker_of(const Exporter& module, const Family& family) {
  // SpiderMonkey as a library has the arenas' functions, but they call the system's malloc.
  if (family.prefix[0] == '\0' && module.find("malloc") == nullptr && module.find("free") == nullptr)
    return nullptr;
  void* found = nullptr;
  any_word(family.markers,
           [&](std::string_view name) { return (found = find(module, {}, name)) != nullptr; });
  return found;
}

bool has_row(const Family& family, std::string_view name) {
  const std::string_view prefix = family.prefix;
  for (size_t index = 0; index < row_count(family); ++index) {
    const auto [entry, is_prefixed] = row_of(family, index);
    if (is_prefixed ? name.starts_with(prefix) && slice(name, prefix.size(), name.size()) == entry.name
                    : name == entry.name)
      return true;
  }
  return false;
}

bool has_known_functions(const Exporter& module, const Family& family, TextWriter& cause) {
  const auto lacks = [&](std::string_view name) {
    if (find_either(module, family, name) != nullptr) return false;
    cause << "it lacks " << name;
    return true;
  };
  for (size_t index = 0; index < row_count(family); ++index) {
    if (const Entry& entry = row_of(family, index).entry; entry.has(kRequired) && lacks(entry.name))
      return false;
  }
  if (any_word(family.needed, lacks)) return false;

  const auto is_unknown = [](const void* context, const char* name) {
    const Family& known = *static_cast<const Family*>(context);
    return is_listed(known.guarded, name) && !is_listed(known.harmless, name) && !has_row(known, name);
  };
  const char* unknown = module.find_name(is_unknown, &family);
  if (unknown != nullptr) cause << "its function " << unknown << " is unknown";
  return unknown == nullptr;
}

// Writes the major and minor version, or nothing if the allocator does not tell them.
void write_version(const Exporter& module, FamilyIndex family, TextWriter& version) {
  int major = 0;
  int minor = 0;
  if (void* tell = module.find("mi_version"); family == kMimallocFamily && tell != nullptr) {
    // 2.0.9 is 209, 3.2.7 is 3207, and 3.4.1 is 30401.
    const int number = reinterpret_cast<int (*)()>(tell)();
    const int minors = number < 10000 ? 10 : 100;
    const int both = number / (number < 1000 ? 10 : 100);
    major = both / minors;
    minor = both % minors;
  }
  if (void* tell = module.find("tc_version"); family == kTcmallocFamily && tell != nullptr)
    reinterpret_cast<const char* (*)(int*, int*, const char**)>(tell)(&major, &minor, nullptr);
  if (major != 0) (version.signed_decimal(major) << '.').signed_decimal(minor);
  // Asking starts jemalloc, which on Windows needs a C runtime that has not started yet.
  if (void* control = find_either(module, kFamilies[kJemallocFamily], "mallctl");
      family == kJemallocFamily && control != nullptr && !os::kIsWindows) {
    const char* text = "";
    size_t size = sizeof(const void*);
    reinterpret_cast<int (*)(const char*, void*, size_t*, void*, size_t)>(control)(
        "version", static_cast<void*>(&text), &size, nullptr, 0);
    const std::string_view whole = text;
    version << slice(whole, 0, smaller(whole.find('.', whole.find('.') + 1), whole.size()));
  }
}

bool has_known_version(const Exporter& module, FamilyIndex family, TextWriter& cause) {
  const std::string_view known = kFamilies[family].versions;
  Text<24> version;
  write_version(module, family, version);
  if (known.empty() || is_listed(known, version.view())) return true;
  if (version.size() == 0) {
    cause << "it does not tell its version";
  } else {
    cause << "its version, " << version.view() << ", is not among " << known;
  }
  return false;
}

bool may_replace(const Exporter& module, FamilyIndex family, TextWriter& cause) {
  const Options& options = active_options();
  if (options.heap != HeapChoice::kSecure) {
    cause << "that needs SecHeap's own heap, which compat does not use";
  } else if (family == kFirefoxFamily && options.wipe_on_free == 0 && options.aliases == 0) {
    cause << "it poisons freed blocks, and these settings do not wipe them";
  } else if (replaced[family] != nullptr) {
    cause << "the process has two copies of it";
  }
  return cause.size() == 0 && has_known_version(module, family, cause) &&
         has_known_functions(module, kFamilies[family], cause);
}

// A program that has the allocator under its prefix may have quite another malloc.
bool owns_plain_names(const Exporter& module, const Family& family) {
  const void* prefixed = find(module, family.prefix, "malloc");
  return !module.is_program() || prefixed == nullptr || prefixed == module.find("malloc");
}

// Names that share their code are patched once, as the first of them.
bool replace(const Exporter& module, FamilyIndex index, TextWriter& cause) {
  const Family& family = kFamilies[index];
  const bool has_plain_names = owns_plain_names(module, family);
  const std::span<void*> functions(originals.value[index]);
  Patch patches[kMostPatches];
  size_t count = 0;
  // tcmalloc starts in its first allocation, and its other functions allocate until it has.
  if (index == kTcmallocFamily && !os::kIsWindows) {
    reinterpret_cast<void (*)(void*)>(find_either(module, family, "free"))(
        reinterpret_cast<void* (*)(size_t)>(find_either(module, family, "malloc"))(1));
  }
  if (!originals.unseal()) {
    cause << "the system refuses to protect pages";
    return false;
  }
  for (size_t row = 0; row < row_count(family); ++row) {
    const auto [entry, is_prefixed] = row_of(family, row);
    const bool is_own = &entry >= family.own.data() && &entry <= &family.own.back() && !family.prefixes_own;
    void* function = is_prefixed || is_own || has_plain_names
                         ? find(module, is_prefixed ? family.prefix : "", entry.name)
                         : nullptr;
    if (function == nullptr || std::ranges::find(functions, function) != functions.end()) continue;
    functions[row] = function;
    patches[count++] = {entry.name, &functions[row], handler_of(index, row)};
  }
  has_yielded[index] = false;
  const bool is_applied = module.apply({patches, count}, cause);
  if (!is_applied) std::ranges::fill(functions, nullptr);
  originals.seal();
  return is_applied;
}

}  // namespace

Outcome meet(const Exporter& module) {
  Outcome outcome;
  for (const FamilyIndex index : {kFirefoxFamily, kJemallocFamily, kTcmallocFamily, kMimallocFamily}) {
    const Family& family = kFamilies[index];
    void* marker = marker_of(module, family);
    if (marker == nullptr) continue;
    outcome.has_family = true;
    if (marker == replaced[index]) continue;
    Text<160> cause;
    if (!coverage::replaces_allocators()) {
      coverage::note_kept_allocator(family.name);
    } else if (may_replace(module, index, cause) && replace(module, index, cause)) {
      if (index == kFirefoxFamily) heap::expect_partitions();
      replaced[index] = marker;
      outcome.is_served = true;
      publish_served(1U << index);
      outcome.serves_malloc |= module.find("malloc") != nullptr && owns_plain_names(module, family);
    } else {
      coverage::note_unserved_allocator(family.name, cause.view());
    }
  }
  return outcome;
}

void forget(const Exporter& module, void (*revert)(std::span<const Patch> patches)) {
  for (const FamilyIndex index : {kFirefoxFamily, kJemallocFamily, kTcmallocFamily, kMimallocFamily}) {
    if (replaced[index] == nullptr || marker_of(module, kFamilies[index]) != replaced[index]) continue;
    if (!originals.unseal()) return;
    Patch patches[kMostPatches];
    size_t count = 0;
    for (size_t row = 0; row < kMostRows; ++row) {
      if (void*& original = originals.value[index][row]; original != nullptr)
        patches[count++] = {"", &original, handler_of(index, row)};
    }
    revert({patches, count});
    std::ranges::fill(originals.value[index], nullptr);
    originals.seal();
    replaced[index] = nullptr;
  }
}

}  // namespace secheap::families
