#include "engine/imports.h"

#include "engine/inline.h"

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

bool write_slot(void** slot, void* value) {
  constexpr DWORD kExecutable =
      PAGE_EXECUTE | PAGE_EXECUTE_READ | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
  MEMORY_BASIC_INFORMATION page;
  if (VirtualQuery(static_cast<void*>(slot), &page, sizeof page) == 0) return false;
  // Other threads may be running code on the same page.
  const DWORD writable = (page.Protect & kExecutable) != 0 ? PAGE_EXECUTE_READWRITE : PAGE_READWRITE;
  DWORD previous = 0;
  if (VirtualProtect(static_cast<void*>(slot), sizeof *slot, writable, &previous) == FALSE) return false;
  InterlockedExchangePointer(slot, value);
  VirtualProtect(static_cast<void*>(slot), sizeof *slot, previous, &previous);
  return true;
}

bool patch_slots(void** slot) {
  bool complete = true;
  for (; *slot != nullptr; ++slot) {
    void* wanted = redirect(*slot);
    if (wanted != *slot && !write_slot(slot, wanted)) complete = false;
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

bool patch_imports(const Module& module) {
  bool complete = true;
  const auto* library = module.directory<IMAGE_IMPORT_DESCRIPTOR>(IMAGE_DIRECTORY_ENTRY_IMPORT);
  for (; library != nullptr && library->Name != 0 && library->FirstThunk != 0; ++library) {
    complete &= patch_slots(module.at<void*>(library->FirstThunk));
  }
  // Those that were bound before the hook came.
  const auto* delayed = module.directory<IMAGE_DELAYLOAD_DESCRIPTOR>(IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT);
  for (; delayed != nullptr && delayed->DllNameRVA != 0 && delayed->Attributes.RvaBased != 0; ++delayed) {
    complete &= patch_slots(module.at<void*>(delayed->ImportAddressTableRVA));
  }
  return complete;
}

}  // namespace secheap::hook
