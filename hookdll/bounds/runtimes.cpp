#include "bounds/runtimes.h"

#include <utility>

#include "bounds/checks.h"
#include "config/active.h"
#include "report/report.h"
#include "report/status.h"

// It must follow windows.h.
#include <detours.h>

namespace secheap::hook {
namespace {

constexpr std::string_view kRuntimeFiles[] = {"ucrtbase*", "vcruntime*", "msvcr*", "crtdll.dll",
                                              "libssp-0.dll"};
constexpr size_t kMaxRuntimes = 10;
constexpr size_t kMaxFunctions = 32;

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
      return checks::is_plainly_fine<kCheck>(arguments...) ? original(arguments...)
                                                           : check_and_call(arguments..., original);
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
  Hook hooks[kMaxFunctions];
};

constinit Runtime runtimes[kMaxRuntimes] = {};

Hooks list_hooks(size_t runtime) {
  using namespace checks;
  Hook* hooks = runtimes[runtime].hooks;
  size_t count = 0;
  // The line number gives functions that share a check their own originals.
#define SECHEAP_BOUND(name, ...) \
  hooks[count++] =               \
      Checked<&__VA_ARGS__>::As<__LINE__>::hook(name, runtime, std::make_index_sequence<kMaxRuntimes>())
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
  return {hooks, count};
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
void* code_of(const Module& module, const char* name) {
  auto* code = static_cast<BYTE*>(DetourCodeFromPointer(module.find_export(name), nullptr));
  if (!module.contains(code)) return nullptr;
  void* inner = wrapped_by(code);
  return module.contains(inner) ? inner : code;
}

void find_functions(const Module& module, Hooks hooks) {
  for (size_t i = 0; i < hooks.size(); ++i) {
    void* code = code_of(module, hooks[i].name);
    for (const Hook& earlier : hooks.first(i)) {
      if (*earlier.original == code) code = nullptr;
    }
    *hooks[i].original = code != nullptr && !loops_to_its_start(code) ? code : nullptr;
  }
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
  if (!is_c_runtime(module) || index_of(module.base()) != kMaxRuntimes) return;
  Text<256> line;
  line << "copies in one C runtime are not bounded: ";
  if (const size_t index = index_of(0); index == kMaxRuntimes) {
    line << "too many are loaded";
  } else {
    const Hooks hooks = list_hooks(index);
    find_functions(module, hooks);
    bool any = false;
    for (const Hook& hook : hooks) any |= *hook.original != nullptr;
    if (!any) return;
    if (install_inline(hooks, threads, line)) {
      runtimes[index].base = module.base();
      return;
    }
  }
  warn(line.view());
  publish_partial(Reason::kFallback);
}

void unbound_copies(const Module& module) {
  const size_t index = index_of(module.base());
  if (index == kMaxRuntimes) return;
  remove_inline(list_hooks(index));
  runtimes[index].base = 0;
}

}  // namespace secheap::hook
