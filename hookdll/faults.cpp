// The vectored exception handler, which reports faults on the heap's own pages.
#include "api/runtime.h"
#include "base/bits.h"
#include "hooks.h"
#include "os/careful_copy.h"
#include "os/windows/ntdll.h"
#include "routing/call_state.h"

// Detours needs windows.h first.
#include <detours.h>

namespace secheap::hook {
namespace {

// Functions that exist to touch bad addresses, and catch the fault themselves.
constexpr const char* kProbeNames[] = {"IsBadReadPtr", "IsBadWritePtr", "IsBadStringPtrA", "IsBadStringPtrW"};
constexpr uintptr_t kProbeSize = 320;

constinit uintptr_t probes[ARRAYSIZE(kProbeNames)] = {};

constinit std::atomic<void*> registration{nullptr};

bool is_in_probe(uintptr_t instruction) {
  for (const uintptr_t probe : probes) {
    if (instruction - probe < kProbeSize) return true;
  }
  return false;
}

bool ends_careful_copy(const EXCEPTION_RECORD& record, CONTEXT& context) {
  const bool is_fault =
      record.ExceptionCode == EXCEPTION_ACCESS_VIOLATION || record.ExceptionCode == EXCEPTION_IN_PAGE_ERROR;
  return is_fault && record.NumberParameters >= 2 &&
         os::end_careful_copy(pointer_to(record.ExceptionInformation[1]), &context);
}

LONG CALLBACK on_exception(EXCEPTION_POINTERS* exception) {
  const EXCEPTION_RECORD& record = *exception->ExceptionRecord;
  if (ends_careful_copy(record, *exception->ContextRecord)) return EXCEPTION_CONTINUE_EXECUTION;
  if (record.ExceptionCode != EXCEPTION_ACCESS_VIOLATION || record.NumberParameters < 2) {
    return EXCEPTION_CONTINUE_SEARCH;
  }
  const ULONG_PTR access = record.ExceptionInformation[0];
  const void* address = pointer_to(record.ExceptionInformation[1]);
  const uintptr_t instruction = address_of(record.ExceptionAddress);
  if (access == EXCEPTION_EXECUTE_FAULT || is_in_probe(instruction)) {
    return EXCEPTION_CONTINUE_SEARCH;
  }
  return runtime::handle_fault(address, access == EXCEPTION_WRITE_FAULT, instruction)
             ? EXCEPTION_CONTINUE_EXECUTION
             : EXCEPTION_CONTINUE_SEARCH;
}

void go_first() {
  void* added = native.add_exception_handler(TRUE, on_exception);
  void* older = added != nullptr ? registration.exchange(added) : nullptr;
  if (older != nullptr) RemoveVectoredExceptionHandler(older);
}

}  // namespace

// Keeps SecHeap's handler first, and the list of handlers in the system's heap, where an overflow on its way
// to a guard page does not trample it.
void* NTAPI add_exception_handler(ULONG first, PVECTORED_EXCEPTION_HANDLER handler) {
  const ScopedCallState scope(kInSystem);
  void* added = native.add_exception_handler(first, handler);
  if (added != nullptr && first != 0 && registration.load() != nullptr) go_first();
  return added;
}

void watch_faults() {
  HMODULE kernel32 = GetModuleHandleW(L"kernel32.dll");
  for (size_t i = 0; i < ARRAYSIZE(kProbeNames); ++i) {
    void* exported = reinterpret_cast<void*>(GetProcAddress(kernel32, kProbeNames[i]));
    probes[i] = address_of(DetourCodeFromPointer(exported, nullptr));
  }
  go_first();
}

}  // namespace secheap::hook
