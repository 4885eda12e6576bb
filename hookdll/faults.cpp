// The vectored exception handler, which reports faults on the heap's own pages and on its poison, and the
// filter that logs an exception which nothing has handled.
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
  if (is_in_probe(instruction)) return EXCEPTION_CONTINUE_SEARCH;
  runtime::stop_if_poisoned(address, exception->ContextRecord);
  if (access == EXCEPTION_EXECUTE_FAULT) return EXCEPTION_CONTINUE_SEARCH;
  return runtime::handle_fault(address, access == EXCEPTION_WRITE_FAULT, instruction)
             ? EXCEPTION_CONTINUE_EXECUTION
             : EXCEPTION_CONTINUE_SEARCH;
}

void go_first() {
  void* added = native.add_exception_handler(TRUE, on_exception);
  void* older = added != nullptr ? registration.exchange(added) : nullptr;
  if (older != nullptr) RemoveVectoredExceptionHandler(older);
}

using Filter = LPTOP_LEVEL_EXCEPTION_FILTER;

constinit decltype(&SetUnhandledExceptionFilter) native_set_filter = nullptr;
// The filter that the program would have had. It is encoded, as Windows keeps its own, and null until
// SecHeap's is in place.
constinit std::atomic<void*> program_filter{nullptr};

void* encode_filter(Filter filter) { return EncodePointer(reinterpret_cast<void*>(filter)); }
Filter decode_filter(void* encoded) { return reinterpret_cast<Filter>(DecodePointer(encoded)); }

SECHEAP_NOINLINE void log_exception(const EXCEPTION_RECORD& record, CONTEXT& context) {
  const bool has_address = record.ExceptionCode == EXCEPTION_ACCESS_VIOLATION && record.NumberParameters >= 2;
  Text<32> cause;
  cause << "exception 0x" << Hex{record.ExceptionCode, 8};
  runtime::log_unhandled_fault(cause.c_str(), pointer_to(has_address ? record.ExceptionInformation[1] : 0),
                               &context);
}

LONG WINAPI on_unhandled_exception(EXCEPTION_POINTERS* exception) {
  void* encoded = program_filter;
  const Filter filter = encoded != nullptr ? decode_filter(encoded) : nullptr;
  const LONG answer = filter != nullptr ? filter(exception) : EXCEPTION_CONTINUE_SEARCH;
  // After a stack overflow there is no room to write an event, and a second fault would change the exit code.
  if (answer != EXCEPTION_CONTINUE_EXECUTION &&
      exception->ExceptionRecord->ExceptionCode != EXCEPTION_STACK_OVERFLOW)
    log_exception(*exception->ExceptionRecord, *exception->ContextRecord);
  return answer;
}

Filter WINAPI set_filter(Filter filter) {
  if (program_filter == nullptr) return native_set_filter(filter);
  // A call that passed by this hook may have replaced SecHeap's filter with one that calls it. SecHeap's then
  // stays behind, or the two would call each other.
  const Filter installed = native_set_filter(on_unhandled_exception);
  if (installed == on_unhandled_exception && filter != on_unhandled_exception)
    return decode_filter(program_filter.exchange(encode_filter(filter)));
  native_set_filter(filter);
  return installed;
}

}  // namespace

Hook filter_hook(Engine engine) {
  return {engine == Engine::kDetours ? L"kernelbase.dll" : L"kernel32.dll", "SetUnhandledExceptionFilter",
          reinterpret_cast<void**>(&native_set_filter), reinterpret_cast<void*>(set_filter), true};
}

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
  if (native_set_filter != nullptr) program_filter = encode_filter(native_set_filter(on_unhandled_exception));
}

}  // namespace secheap::hook
