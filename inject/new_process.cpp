#include <cstddef>

#include "base/bits.h"
#include "inject/inject.h"
#include "inject/parcel.h"
#include "os/windows/ntdll.h"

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

// The program's file, as it is mapped in a process that has not started. Detours believes fields of its
// header that the loader ignores.
class MappedProgram {
 public:
  explicit MappedProgram(HANDLE process) : process_(process) {}

  // False if Detours could spoil it.
  bool examine() {
    constexpr size_t kImageBaseInPeb = 2 * sizeof(void*);
    PROCESS_BASIC_INFORMATION about;
    LONG start = 0;
    if (NtQueryInformationProcess(process_, ProcessBasicInformation, &about, sizeof about, nullptr) < 0 ||
        !read(address_of(about.PebBaseAddress) + kImageBaseInPeb, base_) ||
        !read(base_ + offsetof(IMAGE_DOS_HEADER, e_lfanew), start)) {
      return false;
    }
    headers_ = base_ + start;
    // A .NET program for any processor has 32-bit headers in a 64-bit process.
    IMAGE_NT_HEADERS32 narrow;
    IMAGE_NT_HEADERS native;
    if (!read(headers_, narrow) || !read(headers_, native)) return false;
    if (native.OptionalHeader.Magic == IMAGE_NT_OPTIONAL_HDR_MAGIC) return examine(native);
    return examine(narrow) && true_size_ == stated_size_;
  }

  bool add_import(const char* name) const {
    const bool is_misstated = true_size_ != stated_size_;
    if (is_misstated && !state_size(true_size_)) return false;
    if (!DetourUpdateProcessWithDllEx(process_, pointer_to<HINSTANCE__>(base_), !kIs64Bit, &name, 1)) {
      if (is_misstated) state_size(stated_size_);
      return false;
    }
    // The DLL puts back the header that Detours has saved, and the program may look at it.
    void* saved =
        is_misstated ? DetourFindRemotePayload(process_, DETOUR_EXE_RESTORE_GUID, nullptr) : nullptr;
    if (saved != nullptr)
      write(address_of(saved) + offsetof(DETOUR_EXE_RESTORE, inh) + kSizeField, stated_size_);
    return true;
  }

 private:
  static constexpr size_t kSizeField = offsetof(IMAGE_NT_HEADERS, OptionalHeader.DataDirectory) +
                                       IMAGE_DIRECTORY_ENTRY_IMPORT * sizeof(IMAGE_DATA_DIRECTORY) +
                                       offsetof(IMAGE_DATA_DIRECTORY, Size);

  template <class Headers>
  bool examine(const Headers& headers) {
    const auto& optional = headers.OptionalHeader;
    if (headers.FileHeader.SizeOfOptionalHeader < sizeof optional ||
        optional.NumberOfRvaAndSizes < IMAGE_NUMBEROF_DIRECTORY_ENTRIES) {
      return false;
    }
    // Detours names the import slots for the loader only where the header names none at all.
    const IMAGE_DATA_DIRECTORY& slots = optional.DataDirectory[IMAGE_DIRECTORY_ENTRY_IAT];
    if (slots.VirtualAddress != 0 && slots.Size == 0) return false;

    const IMAGE_DATA_DIRECTORY& imports = optional.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT];
    stated_size_ = imports.Size;
    if (imports.VirtualAddress == 0) return true;
    // The loader reads on to the entry that ends the table.
    IMAGE_IMPORT_DESCRIPTOR entry;
    do {
      if (!read(base_ + imports.VirtualAddress + true_size_, entry)) return false;
      true_size_ += sizeof entry;
    } while (entry.Name != 0 && entry.FirstThunk != 0);
    // Some linkers count the names behind the table too.
    if (stated_size_ > true_size_ && stated_size_ <= optional.SizeOfImage - imports.VirtualAddress)
      true_size_ = stated_size_;
    return true;
  }

  bool state_size(DWORD size) const { return write(headers_ + kSizeField, size); }

  template <class T>
  bool read(uintptr_t address, T& value) const {
    return ReadProcessMemory(process_, pointer_to(address), &value, sizeof value, nullptr) != FALSE;
  }

  bool write(uintptr_t address, DWORD value) const {
    void* place = pointer_to(address);
    DWORD protection = 0;
    if (!VirtualProtectEx(process_, place, sizeof value, PAGE_READWRITE, &protection)) return false;
    const bool written = WriteProcessMemory(process_, place, &value, sizeof value, nullptr) != FALSE;
    VirtualProtectEx(process_, place, sizeof value, protection, &protection);
    return written;
  }

  HANDLE process_;
  uintptr_t base_ = 0;
  uintptr_t headers_ = 0;
  DWORD stated_size_ = 0;  // Of the import table.
  DWORD true_size_ = 0;
};

bool inject_import(const Job& job, const Path& dll) {
  char name[MAX_PATH];
  if (!spell_as_import(dll, name) && !spell_as_import(dll.shortened(), name)) return false;
  MappedProgram program(job.process);
  if (!program.examine()) return false;

  // The request goes in first, so that the DLL never loads without it.
  Parcel parcel(job);
  if (!parcel || !program.add_import(name)) return false;
  parcel.hand_over_request();
  return true;
}

}  // namespace

Obstacle inject_at_start(const Job& job, const Path& dll) {
  return inject_import(job, dll) ? Obstacle::kNone : inject_call(job, dll);
}

Obstacle inject_call(const Job& job, const Path& dll) {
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
