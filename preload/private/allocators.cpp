#include "preload/private/allocators.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <optional>

#include "api/coverage.h"
#include "api/runtime.h"
#include "config/active.h"
#include "os/identity.h"
#include "os/linux/sandbox.h"
#include "os/linux/syscall.h"
#include "os/system.h"
#include "preload/mode.h"
#include "preload/private/elf_module.h"
#include "report/report.h"

// The loader looks these up anyway, which spares a process without any a search of its modules.
extern "C" {
#define SECHEAP_MARKERS(F)        \
  F(moz_arena_malloc)             \
  F(moz_create_arena_with_params) \
  F(mallocx) F(mallctl) F(je_mallocx) F(je_mallctl) F(tc_malloc) F(tc_free) F(mi_malloc) F(mi_free)
#define SECHEAP_DECLARE(name) [[gnu::weak, gnu::visibility("default")]] void name();
SECHEAP_MARKERS(SECHEAP_DECLARE)
SECHEAP_DECLARE(PyObject_Malloc)
SECHEAP_DECLARE(_Py_DecRefShared)
#undef SECHEAP_DECLARE
}

namespace secheap::preload {
namespace {

// Any copy of this library.
bool is_secheap(const ElfModule& module) { return module.find("secheap_is_active") != nullptr; }
bool is_libc(const ElfModule& module) { return module.find("gnu_get_libc_version") != nullptr; }

bool has_own_functions(const ElfModule& module, const ElfModule& secheap) {
  struct Search {
    const ElfModule& secheap;
    bool found = false;
  } search{secheap};
  module.for_each_function(
      [](void* context, std::string_view name) {
        auto& [ours, found] = *static_cast<Search*>(context);
        // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a whole C string.
        found = found || (name != "_init" && name != "_fini" && ours.find(name.data()) == nullptr);
      },
      &search);
  return search.found;
}

// The fast paths do not look at the mode. Once the C interface has given a thread a cache, they would serve
// its malloc, unless the options name the system's heap. With aliases there are no fast paths.
void settle_mode(bool is_served) {
  if (is_served && sealed_mode.unseal()) {
    sealed_mode.value = Mode::kSecure;
    sealed_mode.seal();
  } else if (active_options().aliases == 0 && sealed_options.unseal()) {
    sealed_options.value.heap = HeapChoice::kSystem;
    sealed_options.seal();
  }
}

// Under `replace` the failure has been announced. A line in every pipe would be noise, where nothing failed.
void tell_of_kept_malloc() {
  if (coverage::replaces_allocators()) return;
  constexpr std::string_view kCause = "the program keeps its own malloc, whose blocks are not protected";
  publish_refusal(os::process_id(), {}, Reason::kPrivateAllocator, active_options(), kCause);
  winsize size{};
  if (os::system_call(SYS_ioctl, STDERR_FILENO, TIOCGWINSZ, &size) == 0) warn(kCause);
}

}  // namespace

bool has_known_allocator() {
#define SECHEAP_OR_EXISTS(name) || (name) != nullptr
  return false SECHEAP_MARKERS(SECHEAP_OR_EXISTS);  // NOLINT(readability-simplify-boolean-expr)
#undef SECHEAP_OR_EXISTS
}

bool has_allocator_behind() {
  std::optional<ElfModule> secheap;
  bool is_past_libc = false;
  bool found = false;
  for_each_module([&](const ElfModule& module) {
    if (is_past_libc || found || module.find("malloc") == nullptr) return;
    is_past_libc = is_libc(module);
    if (is_secheap(module)) {
      secheap.emplace(module);
    } else if (secheap && !is_past_libc) {
      found = has_own_functions(module, *secheap);
    }
  });
  return found;
}

bool meet_private_allocators(bool has_other_malloc) {
  const bool is_behind = mode() == Mode::kLeftAlone;
  // Until it has read its switch, which it does not under -E and -I.
  if (_Py_DecRefShared != nullptr) {
    coverage::note_free_threaded_python();
  } else if (PyObject_Malloc != nullptr) {
    coverage::note_pool(kPythonPools, coverage::Pool::kOn);
  }
  if (moz_arena_malloc != nullptr && has_other_malloc) os::expect_file_broker();
  if (!has_other_malloc && !is_behind && !has_known_allocator()) return false;

  // Of each function, the first definition counts.
  std::optional<families::Outcome> of_malloc;
  std::optional<bool> keeps_operators;
  bool is_glibcs = false;  // As when this library was opened by dlopen.
  for_each_module([&](const ElfModule& module) {
    if (is_secheap(module)) return;
    const families::Outcome outcome = families::meet(module);
    if (!of_malloc && module.find("malloc") != nullptr) {
      of_malloc = outcome;
      is_glibcs = is_libc(module);
    }
    if (!keeps_operators && module.find("_Znwm") != nullptr)
      keeps_operators = outcome.has_family && !outcome.is_served;
  });
  const families::Outcome outcome = of_malloc.value_or(families::Outcome{});
  if (is_behind) settle_mode(outcome.serves_malloc);
  if ((has_other_malloc || is_behind) && !outcome.serves_malloc) {
    runtime::mark_bypassed(Reason::kPrivateAllocator);
    if (!outcome.has_family) {
      coverage::note_unserved_allocator("its own malloc",
                                        "it exports no family of functions that SecHeap knows");
    }
    if (!is_glibcs) tell_of_kept_malloc();
  }
  return keeps_operators.value_or(false);
}

}  // namespace secheap::preload
