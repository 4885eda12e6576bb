// Another thread may unload a module while it is read, and the loader's lock cannot be waited for. So all
// reads of modules here are ones that fail without a fault.
#include "os/identity.h"

#include "base/bits.h"
#include "os/windows/system.h"

extern "C" {
NTSYSAPI NTSTATUS NTAPI NtOpenKey(HANDLE* key, ACCESS_MASK access, OBJECT_ATTRIBUTES* attributes);
NTSYSAPI NTSTATUS NTAPI NtQueryValueKey(HANDLE key, UNICODE_STRING* name, int form, void* value,
                                        ULONG capacity, ULONG* size);
}

namespace secheap::os {
namespace {

constexpr size_t kMaxModules = 4096;
constexpr size_t kMaxDebugEntries = 16;

uint64_t number_of(const FILETIME& time) { return uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime; }

void write_name(TextWriter& out, const UNICODE_STRING& name) {
  wchar_t wide[kPathCapacity / 2];
  const size_t size = smaller<size_t>(name.Length, sizeof wide);
  if (read_safely(name.Buffer, wide, size)) write_utf8(out, {wide, size / sizeof(wchar_t)});
}

// With `base` null, the first module, which is the program.
void write_module_path(TextWriter& out, const void* base) {
  const LIST_ENTRY* head = &NtCurrentTeb()->ProcessEnvironmentBlock->Ldr->InMemoryOrderModuleList;
  const LIST_ENTRY* link = head->Flink;
  LDR_DATA_TABLE_ENTRY module;
  for (size_t i = 0; i < kMaxModules && link != head; ++i, link = module.InMemoryOrderLinks.Flink) {
    if (!read_safely(reinterpret_cast<const char*>(link) - offsetof(LDR_DATA_TABLE_ENTRY, InMemoryOrderLinks),
                     module))
      return;
    if (base == nullptr || module.DllBase == base) {
      write_name(out, module.FullDllName);
      return;
    }
  }
}

// The key under which a symbol store keeps the module's PDB or, if it names none, the module itself.
void write_build_id(TextWriter& out, const char* base, const IMAGE_NT_HEADERS& headers) {
  struct CodeView {
    DWORD signature;
    GUID guid;
    DWORD age;
  };
  constexpr DWORD kRsds = 0x53445352;

  const IMAGE_DATA_DIRECTORY& debug = headers.OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_DEBUG];
  IMAGE_DEBUG_DIRECTORY entry;
  for (size_t i = 0; i < smaller<size_t>(debug.Size / sizeof entry, kMaxDebugEntries); ++i) {
    CodeView view = {};
    if (read_safely(base + debug.VirtualAddress + i * sizeof entry, entry) &&
        entry.Type == IMAGE_DEBUG_TYPE_CODEVIEW && read_safely(base + entry.AddressOfRawData, view) &&
        view.signature == kRsds) {
      out << Hex{view.guid.Data1, 8} << Hex{view.guid.Data2, 4} << Hex{view.guid.Data3, 4};
      for (const unsigned char byte : view.guid.Data4) out << Hex{byte, 2};
      out << Hex{view.age};
      return;
    }
  }
  out << Hex{headers.FileHeader.TimeDateStamp, 8} << Hex{headers.OptionalHeader.SizeOfImage};
}

}  // namespace

uint32_t process_id() { return GetCurrentProcessId(); }

ProcessKey key_of(uint32_t pid) {
  const KeepLastError keep;
  const bool is_self = pid == process_id();
  const Handle other(is_self ? nullptr
                             : OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | SYNCHRONIZE, FALSE, pid));
  if (!is_self && (!other || WaitForSingleObject(other.get(), 0) != WAIT_TIMEOUT)) return {pid};
  FILETIME start = {};
  FILETIME unused = {};
  GetProcessTimes(is_self ? GetCurrentProcess() : other.get(), &start, &unused, &unused, &unused);
  return {pid, number_of(start)};
}

void write_image_path(TextWriter& out) {
  const KeepLastError keep;
  write_module_path(out, nullptr);
}

// What GetComputerNameW gives, which itself uses the heap.
void write_host_name(TextWriter& out) {
  constexpr int kPartialInformation = 2;
  struct {
    ULONG title;
    ULONG type;
    ULONG size;
    wchar_t text[64];
  } value = {};
  UNICODE_STRING path;
  UNICODE_STRING name;
  RtlInitUnicodeString(
      &path, LR"(\Registry\Machine\System\CurrentControlSet\Control\ComputerName\ActiveComputerName)");
  RtlInitUnicodeString(&name, L"ComputerName");
  OBJECT_ATTRIBUTES attributes = {};
  InitializeObjectAttributes(&attributes, &path, OBJ_CASE_INSENSITIVE, nullptr, nullptr);
  const KeepLastError keep;
  Handle key;
  ULONG size = 0;
  if (NT_SUCCESS(NtOpenKey(key.put(), KEY_QUERY_VALUE, &attributes)) &&
      NT_SUCCESS(NtQueryValueKey(key.get(), &name, kPartialInformation, &value,
                                 sizeof value - sizeof(wchar_t), &size)))
    write_utf8(out, value.text);
}

uint64_t wall_clock() {
  constexpr uint64_t kFrom1601To1970 = 11644473600000;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  return number_of(now) / 10000 - kFrom1601To1970;
}

bool locate(uintptr_t address, Location& location) {
  const KeepLastError keep;
  MEMORY_BASIC_INFORMATION region;
  if (VirtualQuery(pointer_to(address), &region, sizeof region) == 0 || region.Type != MEM_IMAGE)
    return false;
  write_module_path(location.module, region.AllocationBase);
  if (location.module.size() == 0) return false;
  location.name << base_name(location.module.view(), true);
  const auto* base = static_cast<const char*>(region.AllocationBase);
  location.start = address_of(base);
  location.offset = address - location.start;
  location.size = location.offset + 1;
  LONG header_offset = 0;
  IMAGE_NT_HEADERS headers;
  if (read_safely(base + offsetof(IMAGE_DOS_HEADER, e_lfanew), header_offset) &&
      read_safely(base + header_offset, headers)) {
    write_build_id(location.build_id, base, headers);
    location.size = headers.OptionalHeader.SizeOfImage;
  }
  return true;
}

void complete_path(Location& /*location*/, char (& /*room*/)[kPathSearchRoom]) {}

// The PEB's ImageBaseAddress.
uintptr_t program_address() { return address_of(NtCurrentTeb()->ProcessEnvironmentBlock->Reserved3[1]); }

}  // namespace secheap::os
