// Windows cannot map over a reservation, so a range is released and at once taken again. The system places
// memory at the two ends of the address space, so only a caller who asks for that very address can come
// between.
#include "os/views.h"

#include "os/pages.h"
#include "os/windows/ntdll.h"

extern "C" {
NTSYSAPI NTSTATUS NTAPI NtCreateSection(HANDLE* section, ACCESS_MASK access, OBJECT_ATTRIBUTES* attributes,
                                        LARGE_INTEGER* size, ULONG protection, ULONG flags, HANDLE file);
NTSYSAPI NTSTATUS NTAPI NtMapViewOfSection(HANDLE section, HANDLE process, void** start, ULONG_PTR zero_bits,
                                           SIZE_T commit, LARGE_INTEGER* offset, SIZE_T* size, ULONG inherit,
                                           ULONG type, ULONG protection);
NTSYSAPI NTSTATUS NTAPI NtUnmapViewOfSection(HANDLE process, void* start);
}

namespace secheap::os {
namespace {

constexpr ULONG kViewUnmap = 2;
constexpr ULONG kViewProtections[] = {PAGE_EXECUTE_READWRITE, PAGE_READWRITE};

// Where the view or reservation at `at` ends. It is released on the way.
char* vacate(char* at) {
  MEMORY_BASIC_INFORMATION info{};
  if (VirtualQuery(at, &info, sizeof info) == 0) return nullptr;
  if (info.State != MEM_FREE) {
    if (info.Type == MEM_MAPPED) {
      NtUnmapViewOfSection(GetCurrentProcess(), at);
    } else {
      release(at, 0);
    }
    if (VirtualQuery(at, &info, sizeof info) == 0) return nullptr;
  }
  return at + info.RegionSize;
}

}  // namespace

// A program may make a block executable, which takes a section and a view that were so to begin with. A
// process that forbids new code may refuse them.
Backing create_backing(size_t size) {
  LARGE_INTEGER length{};
  length.QuadPart = static_cast<LONGLONG>(size);
  for (const ULONG protection : kViewProtections) {
    HANDLE section = nullptr;
    if (NtCreateSection(&section, SECTION_MAP_READ | SECTION_MAP_WRITE | SECTION_MAP_EXECUTE, nullptr,
                        &length, protection, SEC_COMMIT, nullptr) >= 0)
      return section;
  }
  return nullptr;
}

void destroy_backing(Backing backing, size_t /*size*/) { NtClose(backing); }

bool reserve_at(char* start, size_t size) {
  void* at = start;
  SIZE_T length = size;
  return NtAllocateVirtualMemory(GetCurrentProcess(), &at, 0, &length, MEM_RESERVE, PAGE_READWRITE) >= 0;
}

bool split_reservation(char* start, size_t size, size_t total) {
  if (size == total) return true;
  release(start, total);
  const bool has_rest = reserve_at(start + size, total - size);
  return reserve_at(start, size) && has_rest;
}

bool map_view(Backing backing, char* start, size_t size) {
  release(start, size);
  for (const ULONG protection : kViewProtections) {
    void* at = start;
    SIZE_T length = size;
    if (NtMapViewOfSection(backing, GetCurrentProcess(), &at, 0, 0, nullptr, &length, kViewUnmap, 0,
                           protection) < 0)
      continue;
    if (protection == PAGE_READWRITE || protect(start, size, Access::kReadWrite)) return true;
    NtUnmapViewOfSection(GetCurrentProcess(), start);
  }
  return false;
}

bool map_private_view(char* start, size_t size) { return commit(start, size); }

void retire_range(char* start, size_t size) {
  const KeepLastError keep;
  for (char* at = start; at != nullptr && at < start + size;) at = vacate(at);
  // There is nothing to be done about addresses that another has taken.
  static_cast<void>(reserve_at(start, size));
}

bool open_blank_page(char* page) {
  if (renew(page, kPageSize)) return true;
  // A view's page cannot be replaced, but it can become a copy.
  const KeepLastError keep;
  DWORD before = 0;
  if (VirtualProtect(page, kPageSize, PAGE_WRITECOPY, &before) == FALSE) return false;
  // A write that changes nothing makes the copy. Wine makes none, and zeros would then wipe other blocks.
  InterlockedExchangeAdd(reinterpret_cast<volatile LONG*>(page), 0);
  MEMORY_BASIC_INFORMATION info{};
  if (VirtualQuery(page, &info, sizeof info) == 0) return false;
  if (info.Protect == PAGE_READWRITE) SecureZeroMemory(page, kPageSize);
  return true;
}

bool views_take_light_guards() { return false; }

bool remove_light_guards(char* /*start*/, size_t /*size*/) { return false; }

void consolidate_view(Backing /*backing*/, char* /*start*/, size_t /*size*/) {}

void set_inherited(char* /*start*/, size_t /*size*/, bool /*inherited*/) {}

// Windows has no limit. Under Wine each run of pages is a mapping of the host, whose usual limit this is.
size_t mapping_limit() {
  const KeepLastError keep;
  const bool is_wine = GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "wine_get_version") != nullptr;
  return is_wine ? 65530 : SIZE_MAX;
}

}  // namespace secheap::os
