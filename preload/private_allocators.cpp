// Allocators and pools that the program has brought along.
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <optional>

#include "api/allocators/replacement.h"
#include "api/coverage.h"
#include "api/runtime.h"
#include "config/active.h"
#include "os/identity.h"
#include "os/linux/sandbox.h"
#include "os/linux/syscall.h"
#include "os/system.h"
#include "preload/heaps.h"
#include "preload/next.h"
#include "preload/parts.h"
#include "preload/symbols.h"
#include "report/report.h"

// Symbols that mark an allocator. The loader looks them up anyway, which spares a process without any a
// search of its modules.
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

// The functions that a loaded module exports.
class ElfModule final : public allocators::LoadedModule {
 public:
  explicit ElfModule(const dl_phdr_info& module) : is_program_(module.dlpi_name[0] == '\0') {
    library_.l_addr = module.dlpi_addr;
    for (const Elf64_Phdr& segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      if (segment.p_type == PT_LOAD) lowest_ = smaller(lowest_, module.dlpi_addr + segment.p_vaddr);
      if (segment.p_type == PT_DYNAMIC)
        library_.l_ld = pointer_to<Elf64_Dyn>(module.dlpi_addr + segment.p_vaddr);
    }
  }

  [[nodiscard]] void* find(const char* name) const override {
    void* found = nullptr;
    for_each_function(name, [&](const Symbol& /*symbol*/, void* function) { found = function; });
    return found;
  }

  [[nodiscard]] const char* find_name(Test test, const void* context) const override {
    const char* found = nullptr;
    for_each_function(nullptr, [&](const Symbol& symbol, void* /*function*/) {
      if (found == nullptr && test(context, symbol.name)) found = symbol.name;
    });
    return found;
  }

  [[nodiscard]] bool is_program() const override { return is_program_; }

  bool apply(std::span<const allocators::Patch> patches, TextWriter& cause) const override {
    size_t sizes[allocators::kMaxPatches] = {};
    for_each_function(nullptr, [&](const Symbol& symbol, void* function) {
      for (size_t at = 0; at < patches.size(); ++at) {
        if (*patches[at].original == function) sizes[at] = larger(sizes[at], symbol.entry.st_size);
      }
    });
    return patch_functions(patches, sizes, lowest_, cause);
  }

 private:
  template <class Visit>
  void for_each_function(const char* name, Visit visit) const {
    for_each_symbol(&library_, name, [&](const Symbol& symbol) {
      if (ELF64_ST_TYPE(symbol.entry.st_info) == STT_FUNC)
        visit(symbol, pointer_to(library_.l_addr + symbol.entry.st_value));
    });
  }

  link_map library_{};
  uintptr_t lowest_ = UINTPTR_MAX;
  bool is_program_;
};

// In the order of loading, in which the loader also searches those that the program starts with.
template <class Visit>
void for_each_module(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* about, size_t /*size*/, void* context) {
        (*static_cast<Visit*>(context))(ElfModule(*about));
        return 0;
      },
      &visit);
}

// Any copy of this library.
bool is_secheap(const ElfModule& module) { return module.find("secheap_is_active") != nullptr; }
bool is_libc(const ElfModule& module) { return module.find("gnu_get_libc_version") != nullptr; }

bool has_own_functions(const ElfModule& module, const ElfModule& secheap) {
  const auto is_own = [](const void* ours, const char* name) {
    return std::strcmp(name, "_init") != 0 && std::strcmp(name, "_fini") != 0 &&
           static_cast<const ElfModule*>(ours)->find(name) == nullptr;
  };
  return module.find_name(is_own, &secheap) != nullptr;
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
void report_kept_malloc() {
  if (coverage::replaces_allocators()) return;
  constexpr std::string_view kCause = "the program keeps its own malloc, whose blocks are not protected";
  publish_refusal(os::process_id(), {}, Reason::kPrivateAllocator, active_options(), kCause);
  winsize size{};
  if (os::system_call(SYS_ioctl, STDERR_FILENO, TIOCGWINSZ, &size) == 0) warn(kCause);
}

bool has_free_threaded_python() {
  bool found = false;
  for_each_module(
      [&](const ElfModule& module) { found = found || module.find(kFreeThreadedMarker) != nullptr; });
  return found;
}

const char* answer(PoolSwitchIndex index, const char* found) {
  if (index == kPythonPools && has_free_threaded_python()) {
    coverage::note_free_threaded_python();
    return found;
  }
  if (found == nullptr && coverage::replaces_allocators()) found = kPoolSwitches[index].value;
  const coverage::Pool on = found == nullptr ? coverage::Pool::kOn : coverage::Pool::kOnByUser;
  coverage::note_pool(index, found != nullptr && turns_off(index, found) ? coverage::Pool::kOff : on);
  return found;
}

bool is_named(const char* name, const char* wanted) {
  return wanted != nullptr && name[0] == wanted[0] && std::strcmp(name, wanted) == 0 && !passes_through();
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

bool hook_private_allocators(bool has_other_malloc) {
  const bool is_behind = mode() == Mode::kPassThrough;
  // Python counts as pooled until it has read its switch, which it does not under -E and -I.
  if (_Py_DecRefShared != nullptr) {
    coverage::note_free_threaded_python();
  } else if (PyObject_Malloc != nullptr) {
    coverage::note_pool(kPythonPools, coverage::Pool::kOn);
  }
  if (moz_arena_malloc != nullptr && has_other_malloc) os::expect_file_broker();
  if (!has_other_malloc && !is_behind && !has_known_allocator()) return false;

  // Of each function, the first definition counts.
  std::optional<allocators::Outcome> of_malloc;
  std::optional<bool> keeps_operators;
  bool is_glibcs = false;  // As when this library was opened by dlopen.
  for_each_module([&](const ElfModule& module) {
    if (is_secheap(module)) return;
    const allocators::Outcome outcome = allocators::inspect(module);
    if (!of_malloc && module.find("malloc") != nullptr) {
      of_malloc = outcome;
      is_glibcs = is_libc(module);
    }
    if (!keeps_operators && module.find("_Znwm") != nullptr)
      keeps_operators = outcome.has_allocator && !outcome.is_served;
  });
  const allocators::Outcome outcome = of_malloc.value_or(allocators::Outcome{});
  if (is_behind) settle_mode(outcome.serves_malloc);
  if ((has_other_malloc || is_behind) && !outcome.serves_malloc) {
    runtime::mark_bypassed(Reason::kPrivateAllocator);
    if (!outcome.has_allocator) {
      coverage::note_unserved_allocator("its own malloc",
                                        "it exports no family of functions that SecHeap knows");
    }
    if (!is_glibcs) report_kept_malloc();
  }
  return keeps_operators.value_or(false);
}

// A program that asks for a pool's switch has that pool. The answer is given here, and the environment stays
// as it is: a child may be a program that cannot bear the switch.
SECHEAP_EXPORT char* getenv(const char* name) noexcept {
  const char* found = SECHEAP_NEXT(getenv)(name);
  for (const PoolSwitchIndex index : {kPythonPools, kPhpPools, kGlibSlices}) {
    const PoolSwitch& pool = kPoolSwitches[index];
    if (is_named(name, pool.variable)) found = answer(index, found);
    if (found == nullptr && is_named(name, pool.companion) && coverage::replaces_allocators() &&
        SECHEAP_NEXT(getenv)(pool.variable) == nullptr)
      found = kCompanionValue;
  }
  return const_cast<char*>(found);
}

}  // namespace secheap::preload
