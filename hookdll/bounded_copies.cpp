// Bounded copies: hooks on memcpy and its family, in each C runtime DLL. Callers hold the loader lock.
#include <algorithm>
#include <utility>

#include "config/active.h"
#include "engine/hook.h"
#include "engine/trampolines.h"
#include "heap/front/bounds.h"
#include "hooks.h"
#include "native/string_checks.h"
#include "report/report.h"
#include "report/status.h"

// Detours needs windows.h first.
#include <detours.h>

namespace secheap::hook {
namespace {

struct Bounds : heap::Bounds {
  template <class Char>
  static size_t length(const Char* text, size_t most) {
    size_t length = 0;
    while (length < most && text[length] != 0) ++length;
    return length;
  }
};

using Strings = StringChecks<Bounds>;

// Each check takes the arguments of the function that it runs before. Counts are in characters.

void copy(void* to, const void* from, size_t size) {
  heap::check_write(to, size);
  heap::check_read(from, size);
}

void fill(void* to, int /*value*/, size_t size) { heap::check_write(to, size); }

// The busiest functions get a first look that makes no call. True means that the check would pass.
template <auto kCheck, class... Arguments>
SECHEAP_INLINE bool is_plainly_fine(Arguments... /*arguments*/) {
  return false;
}

template <>
SECHEAP_INLINE bool is_plainly_fine<&copy>(void* to, const void* from, size_t size) {
  return heap::is_plainly_in_bounds(from, size) && heap::is_plainly_in_bounds(to, size);
}

template <>
SECHEAP_INLINE bool is_plainly_fine<&fill>(void* to, int /*value*/, size_t size) {
  return heap::is_plainly_in_bounds(to, size);
}

template <class Char>
void append(Char* to, const Char* from) {
  Strings::append(to, from, SIZE_MAX);
}

// The _s forms refuse null pointers and stop at `room`. A `room` that claims too much is no error in itself.

template <class Char>
void copy_s(void* to, size_t room, const void* from, size_t count) {
  if (to != nullptr && from != nullptr && count <= room) copy(to, from, bytes_in<Char>(count));
}

template <class Char>
void copy_some_s(Char* to, size_t room, const Char* from, size_t count) {
  if (to == nullptr || from == nullptr) return;
  Strings::room(to, smaller(Strings::length(from, smaller(count, room)) + 1, room));
}

template <class Char>
void copy_string_s(Char* to, size_t room, const Char* from) {
  copy_some_s(to, room, from, SIZE_MAX);
}

template <class Char>
void append_some_s(Char* to, size_t room, const Char* from, size_t count) {
  if (to == nullptr || from == nullptr) return;
  const size_t used = Strings::length(to, room);
  Strings::room(to, smaller(used + Strings::length(from, smaller(count, room - used)) + 1, room));
}

template <class Char>
void append_s(Char* to, size_t room, const Char* from) {
  append_some_s(to, room, from, SIZE_MAX);
}

// GCC's _chk forms take one more argument, which they check themselves.
template <auto kCheck, class... Arguments>
void fortified(Arguments... arguments, size_t /*room*/) {
  kCheck(arguments...);
}

constexpr size_t kMaxRuntimes = 10;
constexpr size_t kFunctions = std::size(kCopyFunctionNames);

consteval size_t number_of(std::string_view name) {
  return static_cast<size_t>(std::ranges::find(kCopyFunctionNames, name) - kCopyFunctionNames);
}

// The replacement for one function in each runtime: it checks, then goes on to that runtime's own code.
// Whatever these functions return fits the register of a pointer.
template <auto kCheck>
struct Checked;

template <class Ignored, class... Arguments, Ignored (*kCheck)(Arguments...)>
struct Checked<kCheck> {
  using Function = void* (*)(Arguments...);

  SECHEAP_NOINLINE static void* check_and_call(Arguments... arguments, Function original) {
    kCheck(arguments...);
    return original(arguments...);
  }

  template <size_t kFunction>
  struct As {
    static inline constinit void* originals[kMaxRuntimes] = {};

    template <size_t kRuntime>
    static void* replacement(Arguments... arguments) {
      const auto original = reinterpret_cast<Function>(originals[kRuntime]);
      if (is_plainly_fine<kCheck>(arguments...)) return original(arguments...);
      // A memcpy may call memmove, whose hook would report the same mistake again.
      if constexpr (kFunction == number_of("memcpy")) {
        if (void* move = As<number_of("memmove")>::originals[kRuntime])
          return check_and_call(arguments..., reinterpret_cast<Function>(move));
      }
      return check_and_call(arguments..., original);
    }

    template <size_t... kRuntimes>
    static Hook hook(const char* name, size_t runtime, std::index_sequence<kRuntimes...> /*all*/) {
      static constexpr Function kReplacements[] = {replacement<kRuntimes>...};
      return {nullptr, name, &originals[runtime], reinterpret_cast<void*>(kReplacements[runtime])};
    }
  };
};

struct Runtime {
  uintptr_t base;  // Zero if the entry is free.
  Hook hooks[kFunctions];
  Trampolines trampolines;
};

constinit Runtime runtimes[kMaxRuntimes] = {};

// Has a bit for each of kCopyFunctionNames.
using Functions = uint32_t;
static_assert(kFunctions <= 32);

std::span<Hook> list_hooks(size_t runtime) {
  const std::span hooks(runtimes[runtime].hooks);
#define SECHEAP_BOUND(name, ...)                                             \
  hooks[number_of(name)] = Checked<&__VA_ARGS__>::As<number_of(name)>::hook( \
      name, runtime, std::make_index_sequence<kMaxRuntimes>())
  SECHEAP_BOUND("memmove", copy);
  SECHEAP_BOUND("memcpy", copy);
  SECHEAP_BOUND("memset", fill);
  SECHEAP_BOUND("strcpy", Strings::copy<char>);
  SECHEAP_BOUND("wcscpy", Strings::copy<wchar_t>);
  SECHEAP_BOUND("strncpy", Strings::padded_copy<char>);
  SECHEAP_BOUND("wcsncpy", Strings::padded_copy<wchar_t>);
  SECHEAP_BOUND("strcat", append<char>);
  SECHEAP_BOUND("wcscat", append<wchar_t>);
  SECHEAP_BOUND("strncat", Strings::append<char>);
  SECHEAP_BOUND("wcsncat", Strings::append<wchar_t>);
  SECHEAP_BOUND("memcpy_s", copy_s<char>);
  SECHEAP_BOUND("memmove_s", copy_s<char>);
  SECHEAP_BOUND("wmemcpy_s", copy_s<wchar_t>);
  SECHEAP_BOUND("wmemmove_s", copy_s<wchar_t>);
  SECHEAP_BOUND("strcpy_s", copy_string_s<char>);
  SECHEAP_BOUND("wcscpy_s", copy_string_s<wchar_t>);
  SECHEAP_BOUND("strncpy_s", copy_some_s<char>);
  SECHEAP_BOUND("wcsncpy_s", copy_some_s<wchar_t>);
  SECHEAP_BOUND("strcat_s", append_s<char>);
  SECHEAP_BOUND("wcscat_s", append_s<wchar_t>);
  SECHEAP_BOUND("strncat_s", append_some_s<char>);
  SECHEAP_BOUND("wcsncat_s", append_some_s<wchar_t>);
  SECHEAP_BOUND("__strcat_chk", fortified<&append<char>, char*, const char*>);
  SECHEAP_BOUND("__strncat_chk", fortified<&Strings::append<char>, char*, const char*, size_t>);
#undef SECHEAP_BOUND
  return hooks;
}

// Wrappers are seen through: shared code must be checked only once, and an exception could not unwind through
// a call that has been moved to a trampoline. Null if the code lies in another module.
BYTE* code_of(const Module& module, const char* name) {
  auto* code = static_cast<BYTE*>(DetourCodeFromPointer(module.find_export(name), nullptr));
  if (!module.contains(code)) return nullptr;
  BYTE* inner = arch::wrapped_by(code);
  return module.contains(inner) ? inner : code;
}

// The functions whose code is the module's own.
Functions functions_in(const Module& module) {
  Functions found = 0;
  for (size_t i = 0; i < kFunctions; ++i) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
    if (code_of(module, kCopyFunctionNames[i].data()) != nullptr) found |= 1U << i;
  }
  return found;
}

void* through_trampolines(void* function) {
  for (const Runtime& runtime : runtimes) function = runtime.trampolines.redirect(function);
  return function;
}

void redirect_imports(const Module& module) {
  if (std::ranges::none_of(runtimes, [](const Runtime& runtime) { return runtime.trampolines.redirects(); }))
    return;
  if (!patch_imports(module, through_trampolines)) publish_partial(Reason::kFallback);
}

// Each function gets the first of these that is safe for it: Detours' jump, a short jump, or the tables.
// Returns the functions that got none.
Functions hook_functions(const Module& module, size_t index, Threads threads) {
  const std::span<Hook> hooks = list_hooks(index);
  Prologue prologues[kFunctions];
  for (size_t i = 0; i < kFunctions; ++i) prologues[i].code = code_of(module, hooks[i].name);
  find_branches(module, prologues);
  // Functions that share their code are patched once, under the first of their names.
  const auto first_of = [&](size_t i) {
    return static_cast<size_t>(std::ranges::find(prologues, prologues[i].code, &Prologue::code) - prologues);
  };

  bool is_patched[kFunctions] = {};
  for (size_t i = 0; i < kFunctions; ++i) {
    is_patched[i] = prologues[i].code != nullptr && first_of(i) == i && prologues[i].has_room_for_jump();
    *hooks[i].original = is_patched[i] ? prologues[i].code : nullptr;
  }
  if (Text<128> cause; !install_inline(hooks, threads, cause)) std::ranges::fill(is_patched, false);

  Functions missed = 0;
  Trampolines& trampolines = runtimes[index].trampolines;
  for (size_t i = 0; i < kFunctions; ++i) {
    if (is_patched[i]) continue;
    // Only Detours' hooks stay in the list, for remove_inline().
    const Hook hook = std::exchange(hooks[i], {});
    if (prologues[i].code == nullptr || is_patched[first_of(i)]) continue;
    is_patched[i] = first_of(i) == i && trampolines.hook_by_short_jump(module, hook, prologues[i]);
    if (!is_patched[i] && !trampolines.hook_by_export(module, hook)) missed |= 1U << i;
  }
  if (trampolines.redirects()) for_each_module(redirect_imports);
  return missed;
}

void announce_unbounded(Functions functions, std::string_view cause) {
  if (functions == 0) return;
  Text<256> line;
  warn((line << "copies in one C runtime are not bounded: " << cause).view());
  publish_unbounded(functions);
}

size_t index_of(uintptr_t base) {
  size_t index = 0;
  while (index < kMaxRuntimes && runtimes[index].base != base) ++index;
  return index;
}

}  // namespace

bool is_c_runtime(const Module& module) {
  return module.is_named({"ucrtbase*", "vcruntime*", "msvcr*", "crtdll.dll", "libssp-0.dll"});
}

void hook_copies(const Module& module, Threads threads) {
  const Options& options = active_options();
  if ((options.bound_reads | options.bound_writes) == 0 || options.engine != Engine::kDetours) return;
  redirect_imports(module);
  if (!is_c_runtime(module) || index_of(module.base()) != kMaxRuntimes) return;
  const Functions functions = functions_in(module);
  if (functions == 0) return;
  const size_t index = index_of(0);
  if (index == kMaxRuntimes) return announce_unbounded(functions, "too many are loaded");
  runtimes[index].base = module.base();
  announce_unbounded(hook_functions(module, index, threads),
                     "neither its code nor its exports can be changed");
}

void unhook_copies(const Module& module) {
  const size_t index = index_of(module.base());
  if (index == kMaxRuntimes) return;
  remove_inline(runtimes[index].hooks);
  runtimes[index].trampolines.release();
  runtimes[index].base = 0;
}

}  // namespace secheap::hook
