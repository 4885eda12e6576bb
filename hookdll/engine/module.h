// A loaded module, read from its own headers. Nothing here enters the loader, so it is safe in its callbacks.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "base/bits.h"
#include "base/text.h"
#include "os/windows/ntdll.h"

namespace secheap::hook {

class Module {
 public:
  Module(const void* base, const UNICODE_STRING& path);
  explicit Module(const void* base) : base_(address_of(base)) {}

  // Whether the file name matches any of the patterns, in which "*" stands for any text.
  [[nodiscard]] bool is_named(std::initializer_list<std::string_view> patterns) const;
  [[nodiscard]] uintptr_t base() const { return base_; }
  [[nodiscard]] bool is_program() const {
    return (headers().FileHeader.Characteristics & IMAGE_FILE_DLL) == 0;
  }
  [[nodiscard]] bool contains(const void* address) const {
    return address_of(address) - base_ < headers().OptionalHeader.SizeOfImage;
  }

  // Null if there is none, or if it is forwarded to another module.
  [[nodiscard]] void* find_export(const char* name) const;
  // The offset of each export's name.
  [[nodiscard]] std::span<const DWORD> export_names() const {
    return array<const DWORD>(exports().AddressOfNames, exports().NumberOfNames);
  }
  // The offset of each export.
  [[nodiscard]] std::span<DWORD> export_table() const {
    return array<DWORD>(exports().AddressOfFunctions, exports().NumberOfFunctions);
  }
  [[nodiscard]] std::span<const IMAGE_SECTION_HEADER> sections() const;
  // Null if the address lies in none.
  [[nodiscard]] const IMAGE_SECTION_HEADER* section_of(uintptr_t address) const;

  // Null if the module has no such directory.
  template <class T>
  [[nodiscard]] const T* directory(size_t index) const {
    const std::span<const T> first = array<const T>(directory_entry(index).VirtualAddress, 1);
    return first.empty() ? nullptr : first.data();
  }
  [[nodiscard]] std::span<const BYTE> directory_bytes(size_t index) const {
    return array<const BYTE>(directory_entry(index).VirtualAddress, directory_entry(index).Size);
  }

  // Empty unless all of it lies in the module. The loader starts a program whatever it has in the tables that
  // nobody asks for.
  template <class T>
  [[nodiscard]] std::span<T> array(DWORD offset, size_t count) const {
    const size_t size = headers().OptionalHeader.SizeOfImage;
    if (offset == 0 || offset >= size || count > (size - offset) / sizeof(T)) return {};
    return {at<T>(offset), count};
  }

  template <class T>
  [[nodiscard]] T* at(DWORD offset) const {
    return pointer_to<T>(base_ + offset);
  }

 private:
  [[nodiscard]] const IMAGE_NT_HEADERS& headers() const {
    return *at<const IMAGE_NT_HEADERS>(at<const IMAGE_DOS_HEADER>(0)->e_lfanew);
  }
  [[nodiscard]] IMAGE_DATA_DIRECTORY directory_entry(size_t index) const;
  [[nodiscard]] IMAGE_EXPORT_DIRECTORY exports() const;  // All zero if the module exports nothing.

  uintptr_t base_;
  Text<MAX_PATH> name_;
};

using ModuleVisitor = void (*)(const Module& module);

// The caller holds the loader lock. SecHeap's own DLL is left out.
void for_each_module(ModuleVisitor visit);

// Calls `loaded` for each later module, once its imports are bound and before its code runs, and `unloading`
// before it is unmapped. Both run under the loader lock. `loaded` may also meet a module that is already
// there.
bool watch_modules(ModuleVisitor loaded, ModuleVisitor unloading);

}  // namespace secheap::hook
