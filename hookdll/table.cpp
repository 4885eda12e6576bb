#include "table.h"

#include "children.h"
#include "faults.h"
#include "routing/blocks.h"
#include "routing/exit.h"
#include "routing/heaps.h"
#include "routing/protection.h"
#include "routing/suspension.h"
#include "standard_error.h"

namespace secheap::hook {
namespace {

constinit Hook rows[kMaxHooks] = {};

// The replacement must take what the original takes.
template <class Result, class Answer, class... Arguments>
Hook in_ntdll(const char* name, Result(NTAPI*& original)(Arguments...),
              Answer(NTAPI* replacement)(Arguments...), bool optional = false) {
  return {L"ntdll.dll", name, reinterpret_cast<void**>(&original), reinterpret_cast<void*>(replacement),
          optional};
}

}  // namespace

Hooks hook_table(Engine engine) {
  const Hook heap_hooks[] = {
      in_ntdll("RtlAllocateHeap", native.allocate, allocate),
      in_ntdll("RtlFreeHeap", native.free, deallocate),
      in_ntdll("RtlReAllocateHeap", native.reallocate, reallocate),
      in_ntdll("RtlSizeHeap", native.size, size_of),
      in_ntdll("RtlValidateHeap", native.validate, validate_heap),
      in_ntdll("RtlWalkHeap", native.walk, walk_heap),
      in_ntdll("RtlCompactHeap", native.compact, compact_heap),
      in_ntdll("RtlLockHeap", native.lock, lock_heap),
      in_ntdll("RtlUnlockHeap", native.unlock, unlock_heap),
      in_ntdll("RtlCreateHeap", native.create, create_heap),
      in_ntdll("RtlDestroyHeap", native.destroy, destroy_heap),
      in_ntdll("RtlGetUserInfoHeap", native.get_user_info, get_user_info),
      in_ntdll("RtlSetUserValueHeap", native.set_user_value, set_user_value),
      in_ntdll("RtlSetUserFlagsHeap", native.set_user_flags, set_user_flags),
      in_ntdll("RtlMultipleAllocateHeap", native.allocate_many, allocate_many, true),
      in_ntdll("RtlMultipleFreeHeap", native.free_many, deallocate_many, true),
      in_ntdll("NtSuspendThread", native.suspend_thread, suspend_thread),
      in_ntdll("NtResumeThread", native.resume_thread, resume_thread),
      in_ntdll("NtTerminateThread", native.terminate_thread, terminate_thread),
      in_ntdll("NtProtectVirtualMemory", native.protect, protect_pages),
      in_ntdll("NtClose", native.close, close_handle),
      in_ntdll("NtDuplicateObject", native.duplicate, duplicate_handle),
      in_ntdll("RtlExitUserProcess", native.exit_process, exit_process),
      in_ntdll("RtlAddVectoredExceptionHandler", native.add_exception_handler, add_exception_handler),
  };
  size_t count = 0;
  for (const Hook& hook : heap_hooks) rows[count++] = hook;
  for (const Hook& hook : children::hooks(engine)) rows[count++] = hook;
  return {rows, count};
}

}  // namespace secheap::hook
