// HeapRevolver's hook: it rewrites import tables, and changes no code.
//
// Slots are matched by the address they hold, which sees through API sets and forwarders. Wrappers such as
// malloc, free and LocalFree are caught at the slots of the DLLs that define them.
#include "engine/hook.h"

namespace secheap::hook {
namespace {

struct Redirection {
  const void* from;
  void* to;
};

constinit Redirection redirections[64] = {};
constinit size_t redirection_count = 0;
constinit decltype(&GetProcAddress) native_get_proc_address = nullptr;

void* redirect(void* function) {
  for (const Redirection& entry : std::span(redirections, redirection_count)) {
    if (entry.from == function) return entry.to;
  }
  return function;
}

// Delay imports are bound through this call, at their first use.
FARPROC WINAPI get_proc_address(HMODULE module, const char* name) {
  return reinterpret_cast<FARPROC>(redirect(reinterpret_cast<void*>(native_get_proc_address(module, name))));
}

// A function of kernel32 may be a jump through its own import of kernelbase's. That slot is patched too, so
// the original must be kernelbase's.
void add_redirections(const Hook& hook) {
  if (*hook.original == nullptr) return;
  redirections[redirection_count++] = {*hook.original, hook.replacement};
  void* inner = reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"kernelbase.dll"), hook.name));
  if (inner == nullptr) return;
  redirections[redirection_count++] = {inner, hook.replacement};
  *hook.original = inner;
}

bool patch_slots(const Module& module, DWORD table, Redirect wanted_for) {
  bool complete = true;
  for (; !module.array<void*>(table, 1).empty() && *module.at<void*>(table) != nullptr;
       table += sizeof(void*)) {
    void** slot = module.at<void*>(table);
    void* wanted = wanted_for(*slot);
    if (wanted != *slot && !overwrite(slot, wanted)) complete = false;
  }
  return complete;
}

}  // namespace

bool prepare_import_hooks(Hooks hooks, TextWriter& cause) {
  const Hook binder{L"kernel32.dll", "GetProcAddress", reinterpret_cast<void**>(&native_get_proc_address),
                    reinterpret_cast<void*>(&get_proc_address)};
  if (!find_originals(hooks, cause) || !find_originals({&binder, 1}, cause)) return false;
  for (const Hook& hook : hooks) add_redirections(hook);
  add_redirections(binder);
  return true;
}

bool patch_imports(const Module& module) { return patch_imports(module, redirect); }

bool patch_imports(const Module& module, Redirect wanted_for) {
  bool complete = true;
  const auto* library = module.directory<IMAGE_IMPORT_DESCRIPTOR>(IMAGE_DIRECTORY_ENTRY_IMPORT);
  for (; library != nullptr && library->Name != 0 && library->FirstThunk != 0; ++library) {
    complete &= patch_slots(module, library->FirstThunk, wanted_for);
  }
  // Delay imports may have been bound before the DLL was loaded.
  const auto* delayed = module.directory<IMAGE_DELAYLOAD_DESCRIPTOR>(IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT);
  for (; delayed != nullptr && delayed->DllNameRVA != 0 && delayed->Attributes.RvaBased != 0; ++delayed) {
    complete &= patch_slots(module, delayed->ImportAddressTableRVA, wanted_for);
  }
  return complete;
}

}  // namespace secheap::hook
