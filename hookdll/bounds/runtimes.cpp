#include "bounds/runtimes.h"

#include <algorithm>
#include <utility>

#include "bounds/checks.h"
#include "config/active.h"
#include "engine/annex.h"
#include "engine/imports.h"
#include "report/copiers.h"
#include "report/status.h"
#include "report/warning.h"

// It must follow windows.h.
#include <detours.h>

namespace secheap::hook {
namespace {

constexpr std::string_view kRuntimeFiles[] = {"ucrtbase*", "vcruntime*", "msvcr*", "crtdll.dll",
                                              "libssp-0.dll"};
constexpr size_t kMaxRuntimes = 10;
constexpr size_t kFunctions = std::size(kCopierNames);

consteval size_t number_of(std::string_view name) {
  return static_cast<size_t>(std::ranges::find(kCopierNames, name) - kCopierNames);
}

// The replacement for one function in each runtime: it checks, then goes on to that runtime's own code.
// Whatever these functions return fits the register of a pointer.
template <auto kCheck>
struct Checked;

template <class... Arguments, void (*kCheck)(Arguments...)>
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
      if (checks::is_plainly_fine<kCheck>(arguments...)) return original(arguments...);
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
  Annex annex;
};

constinit Runtime runtimes[kMaxRuntimes] = {};

// Has a bit for each of kCopierNames.
using Functions = uint32_t;
static_assert(kFunctions <= 32);

std::span<Hook> list_hooks(size_t runtime) {
  using namespace checks;
  const std::span hooks(runtimes[runtime].hooks);
#define SECHEAP_BOUND(name, ...)                                             \
  hooks[number_of(name)] = Checked<&__VA_ARGS__>::As<number_of(name)>::hook( \
      name, runtime, std::make_index_sequence<kMaxRuntimes>())
  SECHEAP_BOUND("memmove", copy);
  SECHEAP_BOUND("memcpy", copy);
  SECHEAP_BOUND("memset", fill);
  SECHEAP_BOUND("strcpy", copy_string<char>);
  SECHEAP_BOUND("wcscpy", copy_string<wchar_t>);
  SECHEAP_BOUND("strncpy", copy_padded<char>);
  SECHEAP_BOUND("wcsncpy", copy_padded<wchar_t>);
  SECHEAP_BOUND("strcat", append<char>);
  SECHEAP_BOUND("wcscat", append<wchar_t>);
  SECHEAP_BOUND("strncat", append_some<char>);
  SECHEAP_BOUND("wcsncat", append_some<wchar_t>);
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
  SECHEAP_BOUND("__strncat_chk", fortified<&append_some<char>, char*, const char*, size_t>);
#undef SECHEAP_BOUND
  return hooks;
}

// The function that `code` merely passes its arguments to, by a jump or by a call. Null if it does more.
void* wrapped_by(BYTE* code) {
  constexpr BYTE kJump = 0xE9;
  constexpr BYTE kBeforeCall[] = {0x48, 0x83, 0xEC, 0x28, 0xE8};  // sub rsp, 40; call
  constexpr BYTE kAfterCall[] = {0x48, 0x83, 0xC4, 0x28, 0xC3};   // add rsp, 40; ret
  if (std::memcmp(code, kBeforeCall, sizeof kBeforeCall) == 0 &&
      std::memcmp(code + sizeof kBeforeCall + sizeof(int32_t), kAfterCall, sizeof kAfterCall) == 0) {
    code += sizeof kBeforeCall - 1;
  } else if (*code != kJump) {
    return nullptr;
  }
  void* target = nullptr;
  DetourCopyInstruction(nullptr, nullptr, code, &target, nullptr);
  return target;
}

// Wrappers are seen through: shared code must be checked only once, and an exception could not unwind through
// a call that has been moved to a trampoline. Null if the code lies in another module.
BYTE* code_of(const Module& module, const char* name) {
  auto* code = static_cast<BYTE*>(DetourCodeFromPointer(module.find_export(name), nullptr));
  if (!module.contains(code)) return nullptr;
  void* inner = wrapped_by(code);
  return module.contains(inner) ? static_cast<BYTE*>(inner) : code;
}

// Those whose code is the module's own.
Functions functions_in(const Module& module) {
  Functions found = 0;
  for (size_t i = 0; i < kFunctions; ++i) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
    if (code_of(module, kCopierNames[i].data()) != nullptr) found |= 1U << i;
  }
  return found;
}

void* through_annexes(void* function) {
  for (const Runtime& runtime : runtimes) function = runtime.annex.redirect(function);
  return function;
}

void redirect_imports(const Module& module) {
  if (std::ranges::none_of(runtimes, [](const Runtime& runtime) { return runtime.annex.redirects(); }))
    return;
  if (!patch_imports(module, through_annexes)) publish_partial(Reason::kFallback);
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
  Annex& annex = runtimes[index].annex;
  for (size_t i = 0; i < kFunctions; ++i) {
    if (is_patched[i]) continue;
    // Only Detours' hooks stay in the list, for remove_inline().
    const Hook hook = std::exchange(hooks[i], {});
    if (prologues[i].code == nullptr || is_patched[first_of(i)]) continue;
    is_patched[i] = first_of(i) == i && annex.hook_by_short_jump(module, hook, prologues[i]);
    if (!is_patched[i] && !annex.hook_by_export(module, hook)) missed |= 1U << i;
  }
  if (annex.redirects()) for_each_module(redirect_imports);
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
  for (const std::string_view file : kRuntimeFiles) {
    if (module.is_named(file)) return true;
  }
  return false;
}

void bound_copies(const Module& module, Threads threads) {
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

void unbound_copies(const Module& module) {
  const size_t index = index_of(module.base());
  if (index == kMaxRuntimes) return;
  remove_inline(runtimes[index].hooks);
  runtimes[index].annex.release();
  runtimes[index].base = 0;
}

}  // namespace secheap::hook
