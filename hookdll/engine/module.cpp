#include "engine/module.h"

#include <algorithm>
#include <cstring>

namespace secheap::hook {
namespace {

struct Notification {
  static constexpr ULONG kLoaded = 1;

  ULONG flags;
  const UNICODE_STRING* path;
  const UNICODE_STRING* name;
  void* base;
};

using Listener = void(CALLBACK*)(ULONG reason, const Notification* about, void* context);
using Register = NTSTATUS(NTAPI*)(ULONG flags, Listener listener, void* context, void** cookie);

constinit ModuleVisitor load_watcher = nullptr;
constinit ModuleVisitor unload_watcher = nullptr;

void CALLBACK notify(ULONG reason, const Notification* about, void* /*context*/) {
  if (about->base == &__ImageBase || RtlDllShutdownInProgress() != 0) return;
  const os::KeepLastError keep;
  (reason == Notification::kLoaded ? load_watcher : unload_watcher)(Module(about->base, *about->path));
}

}  // namespace

// The patterns are ASCII, so all other characters may become one.
Module::Module(const void* base, const UNICODE_STRING& path) : base_(address_of(base)) {
  size_t start = path.Length / sizeof(wchar_t);
  while (start != 0 && path.Buffer[start - 1] != L'\\') --start;
  for (; start < path.Length / sizeof(wchar_t); ++start)
    name_ << (path.Buffer[start] < 0x80 ? static_cast<char>(path.Buffer[start]) : '#');
}

bool Module::is_named(std::initializer_list<std::string_view> patterns) const {
  return std::ranges::any_of(
      patterns, [this](std::string_view pattern) { return matches_pattern(pattern, name_.view(), true); });
}

// A .NET assembly for any processor keeps its 32-bit headers in a 64-bit process.
IMAGE_DATA_DIRECTORY Module::directory_entry(size_t index) const {
  const auto& optional = headers().OptionalHeader;
  const bool present = optional.Magic == IMAGE_NT_OPTIONAL_HDR_MAGIC && index < optional.NumberOfRvaAndSizes;
  return present ? optional.DataDirectory[index] : IMAGE_DATA_DIRECTORY{};
}

void* Module::find_export(const char* name) const {
  const auto names = export_names();
  const auto indexes = array<const WORD>(exports().AddressOfNameOrdinals, exports().NumberOfNames);
  for (size_t low = 0, high = smaller(names.size(), indexes.size()); low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (!contains(at<void>(names[middle]))) return nullptr;
    const int order = std::strcmp(name, at<const char>(names[middle]));
    if (order < 0) {
      high = middle;
    } else if (order > 0) {
      low = middle + 1;
    } else {
      if (indexes[middle] >= export_table().size()) return nullptr;
      const DWORD offset = export_table()[indexes[middle]];
      const IMAGE_DATA_DIRECTORY own = directory_entry(IMAGE_DIRECTORY_ENTRY_EXPORT);
      return offset - own.VirtualAddress < own.Size ? nullptr : at<void>(offset);
    }
  }
  return nullptr;
}

IMAGE_EXPORT_DIRECTORY Module::exports() const {
  const auto* found = directory<IMAGE_EXPORT_DIRECTORY>(IMAGE_DIRECTORY_ENTRY_EXPORT);
  return found != nullptr ? *found : IMAGE_EXPORT_DIRECTORY{};
}

const IMAGE_SECTION_HEADER* Module::section_of(uintptr_t address) const {
  for (const IMAGE_SECTION_HEADER& section : sections()) {
    if (address - base_ - section.VirtualAddress < section.Misc.VirtualSize) return &section;
  }
  return nullptr;
}

std::span<const IMAGE_SECTION_HEADER> Module::sections() const {
  return {IMAGE_FIRST_SECTION(&headers()), headers().FileHeader.NumberOfSections};
}

void for_each_module(ModuleVisitor visit) {
  const LIST_ENTRY* head = &NtCurrentTeb()->ProcessEnvironmentBlock->Ldr->InMemoryOrderModuleList;
  for (const LIST_ENTRY* link = head->Flink; link != head; link = link->Flink) {
    const auto* entry = CONTAINING_RECORD(link, const LDR_DATA_TABLE_ENTRY, InMemoryOrderLinks);
    if (entry->DllBase != &__ImageBase) visit(Module(entry->DllBase, entry->FullDllName));
  }
}

bool watch_modules(ModuleVisitor loaded, ModuleVisitor unloading) {
  load_watcher = loaded;
  unload_watcher = unloading;
  void* found =
      reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "LdrRegisterDllNotification"));
  void* cookie = nullptr;
  return found != nullptr && reinterpret_cast<Register>(found)(0, notify, nullptr, &cookie) >= 0;
}

}  // namespace secheap::hook
