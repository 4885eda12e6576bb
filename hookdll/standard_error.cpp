// Reports go only to the standard error that the process had when the DLL was loaded. A program may close
// that handle, and a data file then gets its value. A copy of SecHeap's own would keep a pipe open, and
// Windows cannot say which pipe a handle leads to. So the hook watches the program close and copy it.
#include <algorithm>
#include <atomic>

#include "base/bits.h"
#include "hooks.h"
#include "os/windows/system.h"

namespace secheap::hook {
namespace {

// The program's handles to that standard error, and nulls. A program that redirects it for a while keeps a
// copy meanwhile.
constinit std::atomic<HANDLE> error_handles[8] = {};

// The system ignores a handle's two lowest bits.
HANDLE untagged(HANDLE handle) { return pointer_to(address_of(handle) & ~uintptr_t{3}); }

void replace_error_handle(HANDLE old_handle, HANDLE new_handle) {
  for (std::atomic<HANDLE>& slot : error_handles) {
    HANDLE expected = untagged(old_handle);
    if (slot == expected && slot.compare_exchange_strong(expected, untagged(new_handle))) return;
  }
}

HANDLE any_error_handle() {
  for (HANDLE handle : error_handles) {
    if (handle != nullptr) return handle;
  }
  return nullptr;
}

bool is_this_process(HANDLE process) {
  const os::KeepLastError keep;
  return GetProcessId(process) == GetCurrentProcessId();
}

}  // namespace

// A process may be given a value without the handle.
void follow_standard_error() {
  HANDLE handle = GetStdHandle(STD_ERROR_HANDLE);
  if (GetFileType(handle) != FILE_TYPE_UNKNOWN) replace_error_handle(nullptr, handle);
  os::find_standard_error = any_error_handle;
}

NTSTATUS NTAPI close_handle(HANDLE handle) {
  replace_error_handle(handle, nullptr);
  return native.close_handle(handle);
}

NTSTATUS NTAPI duplicate_handle(HANDLE from, HANDLE handle, HANDLE to, HANDLE* copy, ACCESS_MASK access,
                                ULONG attributes, ULONG options) {
  const bool is_error =
      untagged(handle) != nullptr &&
      std::find(error_handles, std::end(error_handles), untagged(handle)) != std::end(error_handles) &&
      is_this_process(from);
  if (is_error && (options & DUPLICATE_CLOSE_SOURCE) != 0) replace_error_handle(handle, nullptr);
  const NTSTATUS status = native.duplicate_handle(from, handle, to, copy, access, attributes, options);
  if (is_error && status >= 0 && copy != nullptr && is_this_process(to)) replace_error_handle(nullptr, *copy);
  return status;
}

}  // namespace secheap::hook
