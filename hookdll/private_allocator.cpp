// Allocators and pools that a program has brought along.
#include <algorithm>

#include "api/allocators/replacement.h"
#include "api/coverage.h"
#include "config/active.h"
#include "engine/hook.h"
#include "hooks.h"

// Detours needs windows.h first.
#include <detours.h>

namespace secheap::hook {
namespace {

// Electron links all of Chromium into the program. Qt's helper process has only the first of these exports.
bool is_chromium(const Module& module) {
  return module.is_named(
             {"chrome.dll", "chrome_elf.dll", "msedge.dll", "msedge_elf.dll", "libcef.dll", "nw_elf.dll"}) ||
         (module.is_program() && module.find_export("GetHandleVerifier") != nullptr &&
          module.find_export("napi_module_register") != nullptr);
}

// The name of an allocator that the module brings but does not export, and that takes its memory straight
// from the system. Empty if it has none.
std::string_view hidden_allocator_of(const Module& module) {
  if (is_chromium(module)) return "Chromium's PartitionAlloc";
  const bool has_one = module.is_named({"mozglue.dll", "jemalloc*", "mimalloc*", "tcmalloc*", "libtcmalloc*",
                                        "tbbmalloc_proxy*"}) ||
                       module.find_export("je_malloc") != nullptr ||
                       module.find_export("moz_xmalloc") != nullptr;
  return has_one ? "its own allocator" : "";
}

using allocators::kMaxPatches;
using allocators::Patch;

constinit coverage::Pool pools[std::size(kPoolSwitches)]{};

Hooks to_hooks(std::span<const Patch> patches, Hook* hooks) {
  std::ranges::transform(patches, hooks, [](const Patch& patch) {
    return Hook{nullptr, patch.name, patch.original, patch.replacement};
  });
  return {hooks, patches.size()};
}

class Exports final : public allocators::LoadedModule {
 public:
  Exports(const Module& module, Threads threads) : module_(module), threads_(threads) {}

  // Several names may lead to one function through jumps, and a name may lead out of the module.
  [[nodiscard]] void* find(const char* name) const override {
    void* exported = module_.find_export(name);
    if (!is_code(exported)) return nullptr;
    void* code = DetourCodeFromPointer(exported, nullptr);
    return is_code(code) ? code : nullptr;
  }

  [[nodiscard]] const char* find_name(Test test, const void* context) const override {
    for (const DWORD name : module_.export_names()) {
      const char* text = module_.at<const char>(name);
      if (module_.contains(text) && find(text) != nullptr && test(context, text)) return text;
    }
    return nullptr;
  }

  [[nodiscard]] bool is_program() const override { return module_.is_program(); }

  bool apply(std::span<const Patch> patches, TextWriter& cause) const override {
    Prologue prologues[kMaxPatches];
    for (size_t at = 0; at < patches.size(); ++at)
      prologues[at].code = static_cast<BYTE*>(*patches[at].original);
    find_branches(module_, {prologues, patches.size()});
    for (size_t at = 0; at < patches.size(); ++at) {
      if (prologues[at].has_room_for_jump()) continue;
      cause << "its " << patches[at].name << " has no room for a jump";
      return false;
    }
    Hook hooks[kMaxPatches];
    return install_inline(to_hooks(patches, hooks), threads_, cause);
  }

 private:
  [[nodiscard]] bool is_code(const void* address) const {
    const IMAGE_SECTION_HEADER* section = module_.section_of(address_of(address));
    return section != nullptr && (section->Characteristics & IMAGE_SCN_MEM_EXECUTE) != 0;
  }

  const Module& module_;
  Threads threads_;
};

void note_pools(const Module& module) {
  constexpr unsigned kFirstGlibWithoutSlices = 76;
  const auto* glib = static_cast<const unsigned*>(module.find_export("glib_minor_version"));
  if (glib != nullptr && *glib < kFirstGlibWithoutSlices)
    coverage::note_pool(kGlibSlices, pools[kGlibSlices]);
  if (module.find_export(kFreeThreadedMarker) != nullptr) {
    if (coverage::replaces_allocators() && pools[kPythonPools] != coverage::Pool::kOnByUser)
      SetEnvironmentVariableA(kPoolSwitches[kPythonPools].variable, nullptr);
    coverage::note_free_threaded_python();
  } else if (module.find_export("PyObject_Malloc") != nullptr) {
    coverage::note_pool(kPythonPools, pools[kPythonPools]);
  }
  if (module.find_export("zend_mm_startup") != nullptr) coverage::note_pool(kPhpPools, pools[kPhpPools]);
}

}  // namespace

// A late switch still reaches the children.
void set_pool_switches(bool is_late) {
  for (const PoolSwitchIndex index : {kPythonPools, kPhpPools, kGlibSlices, kOleCache}) {
    const PoolSwitch& pool = kPoolSwitches[index];
    char value[128] = {};
    if (GetEnvironmentVariableA(pool.variable, value, sizeof value) != 0) {
      pools[index] =
          value[0] != '\0' && turns_off(index, value) ? coverage::Pool::kOff : coverage::Pool::kOnByUser;
      continue;
    }
    const bool is_set =
        coverage::replaces_allocators() && SetEnvironmentVariableA(pool.variable, pool.value) != FALSE;
    if (is_set && pool.companion != nullptr && GetEnvironmentVariableA(pool.companion, nullptr, 0) == 0)
      SetEnvironmentVariableA(pool.companion, kCompanionValue);
    pools[index] = is_set && !is_late ? coverage::Pool::kOff : coverage::Pool::kOn;
  }
}

void hook_private_allocator(const Module& module, Threads threads) {
  note_pools(module);
  if (allocators::inspect(Exports(module, threads)).has_allocator) return;
  if (const std::string_view name = hidden_allocator_of(module); !name.empty())
    coverage::note_unserved_allocator(name, "it exports no family of functions that SecHeap knows");
}

void unhook_private_allocator(const Module& module) {
  allocators::forget(Exports(module, Threads::kIgnore), [](std::span<const Patch> patches) {
    Hook hooks[kMaxPatches];
    remove_inline(to_hooks(patches, hooks));
  });
}

}  // namespace secheap::hook
