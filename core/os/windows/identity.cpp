// Another thread may unload a module while it is read, and the loader's lock cannot be waited for. So all
// reads of modules here are ones that fail without a fault.
#include "os/identity.h"

#include <span>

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

bool read_headers(const char* base, IMAGE_NT_HEADERS& headers) {
  LONG offset = 0;
  return read_safely(base + offsetof(IMAGE_DOS_HEADER, e_lfanew), offset) &&
         read_safely(base + offset, headers);
}

// False if there is no such value, or it is long.
bool write_registry_text(TextWriter& out, const wchar_t* key_path, const wchar_t* value_name) {
  constexpr int kPartialInformation = 2;
  struct {
    ULONG title;
    ULONG type;
    ULONG size;
    wchar_t text[64];
  } value = {};
  UNICODE_STRING path;
  UNICODE_STRING name;
  RtlInitUnicodeString(&path, key_path);
  RtlInitUnicodeString(&name, value_name);
  OBJECT_ATTRIBUTES attributes = {};
  InitializeObjectAttributes(&attributes, &path, OBJ_CASE_INSENSITIVE, nullptr, nullptr);
  Handle key;
  ULONG size = 0;
  if (!NT_SUCCESS(NtOpenKey(key.put(), KEY_QUERY_VALUE, &attributes)) ||
      !NT_SUCCESS(NtQueryValueKey(key.get(), &name, kPartialInformation, &value,
                                  sizeof value - sizeof(wchar_t), &size)))
    return false;
  write_utf8(out, value.text);
  return true;
}

}  // namespace

uint32_t process_id() { return GetCurrentProcessId(); }
uint32_t thread_id() { return GetCurrentThreadId(); }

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
  const KeepLastError keep;
  write_registry_text(
      out, LR"(\Registry\Machine\System\CurrentControlSet\Control\ComputerName\ActiveComputerName)",
      L"ComputerName");
}

// LookupAccountSid would take RPC and the heap. The registry has the name of an account that is logged on.
void write_user(TextWriter& out) {
  const KeepLastError keep;
  alignas(TOKEN_USER) char user[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
  if (!query_token(TokenUser, user, sizeof user)) return;
  const auto* sid = static_cast<const SID*>(reinterpret_cast<const TOKEN_USER*>(user)->User.Sid);
  Text<192> number;
  (number << "S-1-").decimal(sid->IdentifierAuthority.Value[5]);
  for (const DWORD part : std::span(&sid->SubAuthority[0], sid->SubAuthorityCount))
    (number << '-').decimal(part);
  Text<256> path;
  path << R"(\Registry\User\)" << number.view() << R"(\Volatile Environment)";
  wchar_t key[256];
  to_wide(path.view(), key, std::size(key));
  Text<256> name;
  if (!write_registry_text(name, key, L"USERNAME"))
    name << number.view();
  else if (write_registry_text(out, key, L"USERDOMAIN"))
    out << '\\';
  out << name.view();
}

void write_file_version(TextWriter& out) {
  constexpr DWORD kVersionType = 16;
  constexpr size_t kFixedInfoOffset = 40;  // After three words and the name VS_VERSION_INFO.
  const char* base = pointer_to(program_address());
  IMAGE_NT_HEADERS headers;
  if (!read_headers(base, headers) || headers.OptionalHeader.Magic != IMAGE_NT_OPTIONAL_HDR_MAGIC) return;
  const DWORD root = headers.OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_RESOURCE].VirtualAddress;
  if (root == 0) return;
  // The tree's three levels are the type, the name and the language.
  IMAGE_RESOURCE_DIRECTORY_ENTRY entry = {};
  for (int level = 0; level < 3; ++level) {
    const char* at = base + root + entry.OffsetToDirectory;
    IMAGE_RESOURCE_DIRECTORY directory;
    if (!read_safely(at, directory)) return;
    const size_t count = size_t{directory.NumberOfNamedEntries} + directory.NumberOfIdEntries;
    size_t index = 0;
    do {
      if (index == count || !read_safely(at + sizeof directory + index * sizeof entry, entry)) return;
      ++index;
    } while (level == 0 && entry.Name != kVersionType);
  }
  IMAGE_RESOURCE_DATA_ENTRY data;
  VS_FIXEDFILEINFO info;
  if (!read_safely(base + root + entry.OffsetToData, data) ||
      !read_safely(base + data.OffsetToData + kFixedInfoOffset, info) ||
      info.dwSignature != static_cast<DWORD>(VS_FFI_SIGNATURE))
    return;
  out.decimal(HIWORD(info.dwFileVersionMS)) << '.';
  out.decimal(LOWORD(info.dwFileVersionMS)) << '.';
  out.decimal(HIWORD(info.dwFileVersionLS)) << '.';
  out.decimal(LOWORD(info.dwFileVersionLS));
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
  IMAGE_NT_HEADERS headers;
  if (read_headers(base, headers)) {
    write_build_id(location.build_id, base, headers);
    location.size = headers.OptionalHeader.SizeOfImage;
  }
  return true;
}

void complete_path(Location& /*location*/, char (& /*room*/)[kPathSearchRoom]) {}

// The PEB's ImageBaseAddress.
uintptr_t program_address() { return address_of(NtCurrentTeb()->ProcessEnvironmentBlock->Reserved3[1]); }

}  // namespace secheap::os
