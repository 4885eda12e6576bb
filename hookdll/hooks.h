// Every hook of the DLL, as entry.cpp installs them.
#pragma once

#include <type_traits>

#include "config/options.h"
#include "engine/hook.h"
#include "routing/native.h"

namespace secheap::hook {

// Each row has a function of ntdll, its result, the name of its hook, and its parameters.
// clang-format off
#define SECHEAP_NTDLL_HOOKS(F, IF_PRESENT)                                                                   \
  F(RtlAllocateHeap, void*, allocate, HANDLE handle, ULONG flags, SIZE_T size)                               \
  F(RtlFreeHeap, BOOLEAN, deallocate, HANDLE handle, ULONG flags, void* block)                               \
  F(RtlReAllocateHeap, void*, reallocate, HANDLE handle, ULONG flags, void* block, SIZE_T size)              \
  F(RtlSizeHeap, SIZE_T, size_of, HANDLE handle, ULONG flags, const void* block)                             \
  F(RtlValidateHeap, BOOLEAN, validate_heap, HANDLE handle, ULONG flags, const void* block)                  \
  F(RtlWalkHeap, NTSTATUS, walk_heap, HANDLE handle, WalkEntry* entry)                                       \
  F(RtlCompactHeap, SIZE_T, compact_heap, HANDLE handle, ULONG flags)                                        \
  F(RtlLockHeap, BOOLEAN, lock_heap, HANDLE handle)                                                          \
  F(RtlUnlockHeap, BOOLEAN, unlock_heap, HANDLE handle)                                                      \
  F(RtlCreateHeap, HANDLE, create_heap, ULONG flags, void* base, SIZE_T reserve, SIZE_T commit, void* lock,  \
    void* parameters)                                                                                        \
  F(RtlDestroyHeap, HANDLE, destroy_heap, HANDLE handle)                                                     \
  F(RtlGetUserInfoHeap, BOOLEAN, get_user_info, HANDLE handle, ULONG flags, void* block, void** value,       \
    ULONG* user_flags)                                                                                       \
  F(RtlSetUserValueHeap, BOOLEAN, set_user_value, HANDLE handle, ULONG flags, void* block, void* value)      \
  F(RtlSetUserFlagsHeap, BOOLEAN, set_user_flags, HANDLE handle, ULONG flags, void* block, ULONG clear,      \
    ULONG set)                                                                                               \
  IF_PRESENT(RtlMultipleAllocateHeap, ULONG, allocate_many, HANDLE handle, ULONG flags, SIZE_T size,         \
             ULONG count, void** blocks)                                                                     \
  IF_PRESENT(RtlMultipleFreeHeap, ULONG, deallocate_many, HANDLE handle, ULONG flags, ULONG count,           \
             void** blocks)                                                                                  \
  F(NtSuspendThread, NTSTATUS, suspend_thread, HANDLE thread, ULONG* previous_count)                         \
  F(NtResumeThread, NTSTATUS, resume_thread, HANDLE thread, ULONG* previous_count)                           \
  F(NtTerminateThread, NTSTATUS, terminate_thread, HANDLE thread, NTSTATUS code)                             \
  F(NtProtectVirtualMemory, NTSTATUS, protect_pages, HANDLE process, void** start, SIZE_T* size,             \
    ULONG protection, ULONG* previous)                                                                       \
  F(NtClose, NTSTATUS, close_handle, HANDLE handle)                                                          \
  F(NtDuplicateObject, NTSTATUS, duplicate_handle, HANDLE from, HANDLE handle, HANDLE to, HANDLE* copy,      \
    ACCESS_MASK access, ULONG attributes, ULONG options)                                                     \
  F(RtlExitUserProcess, void, exit_process, NTSTATUS code)                                                   \
  F(RtlAddVectoredExceptionHandler, void*, add_exception_handler, ULONG first,                               \
    PVECTORED_EXCEPTION_HANDLER handler)
// clang-format on

// Windows exports some functions again under names that return BOOL, so a truth value fills its register.
template <class Result>
using Widened = std::conditional_t<std::is_same_v<Result, BOOLEAN>, BOOL, Result>;

#define SECHEAP_DECLARE(function, Result, name, ...) Widened<Result> NTAPI name(__VA_ARGS__);
SECHEAP_NTDLL_HOOKS(SECHEAP_DECLARE, SECHEAP_DECLARE)
#undef SECHEAP_DECLARE

// The original of each hook.
struct NativeFunctions {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SECHEAP_POINTER(function, Result, name, ...) Result(NTAPI* name)(__VA_ARGS__);
  SECHEAP_NTDLL_HOOKS(SECHEAP_POINTER, SECHEAP_POINTER)
#undef SECHEAP_POINTER
};

inline constinit NativeFunctions native{};

// Writes the hooks on process creation to `rows`, and returns their end.
Hook* add_process_hooks(Engine engine, Hook* rows);

// Turns faults on SecHeap's guard pages and freed blocks into reports, before the program can catch them.
void watch_faults();
// Keeps SecHeap's filter for unhandled exceptions in front of the program's.
Hook filter_hook(Engine engine);
// Called once NtClose and NtDuplicateObject are hooked.
void follow_standard_error();

// Called before any module is hooked. `is_late` says that the program's code has run already.
void set_pool_switches(bool is_late);
// Replaces the allocator that the module brings, or tells `status` of it.
void hook_private_allocator(const Module& module, Threads threads);
void unhook_private_allocator(const Module& module);

bool is_c_runtime(const Module& module);
// Hooks a C runtime's copies, and any module's imports of those that could not be patched. Does nothing if
// the options ask for no bounds.
void hook_copies(const Module& module, Threads threads);
void unhook_copies(const Module& module);

}  // namespace secheap::hook
