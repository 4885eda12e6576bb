#include "inject/inject.h"
#include "inject/parcel.h"

// It must follow windows.h.
#include <detours.h>

namespace secheap::inject {
namespace {

// An import's name is read in the child's ANSI code page, which its manifest may change. Only ASCII is safe.
bool spell_as_import(const Path& dll, char (&name)[MAX_PATH]) {
  size_t size = 0;
  for (const wchar_t character : dll.view()) {
    if (character > 0x7E || size == MAX_PATH - 1) return false;
    name[size++] = static_cast<char>(character);
  }
  name[size] = '\0';
  return size > 0;
}

}  // namespace

Obstacle plant(const Job& job, const Path& dll) {
  char name[MAX_PATH];
  if (!spell_as_import(dll, name) && !spell_as_import(dll.shortened(), name)) return plant_call(job, dll);

  // The request goes in first, so that the DLL never loads without it.
  Parcel parcel(job);
  if (!parcel) return Obstacle::kAccessDenied;
  const char* names[] = {name};
  if (!DetourUpdateProcessWithDll(job.process, names, 1)) return Obstacle::kNotPatched;
  parcel.hand_over_request();
  return Obstacle::kNone;
}

Obstacle plant_call(const Job& job, const Path& dll) {
  Parcel parcel(job);
  void* path = parcel ? parcel.add_path(dll) : nullptr;
  if (path == nullptr || !QueueUserAPC(reinterpret_cast<PAPCFUNC>(load_library_address()), job.first_thread,
                                       reinterpret_cast<ULONG_PTR>(path))) {
    return Obstacle::kAccessDenied;
  }
  parcel.hand_over_request();
  parcel.hand_over_path();
  return Obstacle::kNone;
}

}  // namespace secheap::inject
