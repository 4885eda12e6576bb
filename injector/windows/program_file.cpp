#include "windows/program_file.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <set>

#include "common/platform.h"
#include "inject/files.h"

namespace secheap {
namespace {

// What lies past the end reads as zero.
template <class T>
T field_at(std::string_view bytes, size_t offset) {
  T value{};
  if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

std::wstring system_folder_for(const ProgramFile& program) {
  wchar_t folder[MAX_PATH] = {};
  if (!program.is_32_bit() || GetSystemWow64DirectoryW(folder, MAX_PATH) == 0)
    GetSystemDirectoryW(folder, MAX_PATH);
  return folder;
}

// The loader finds an API set, and a DLL of an assembly that the active manifest names, in no folder of its
// search.
bool is_redirected(const std::wstring& dll) {
  ACTCTX_SECTION_KEYED_DATA found{.cbSize = sizeof found};
  return same_name(dll.substr(0, 4), L"api-") || same_name(dll.substr(0, 4), L"ext-") ||
         FindActCtxSectionStringW(0, nullptr, ACTIVATION_CONTEXT_SECTION_DLL_REDIRECTION, dll.c_str(),
                                  &found);
}

std::string search_imports(const fs::path& program) {
  const ProgramFile file(program);
  const fs::path system = system_folder_for(file);
  const std::wstring folders = program.parent_path().native() + L';' + system.native() + L';' +
                               system.parent_path().native() + L";.;" +
                               to_wide(environment_variable("PATH").value_or(""));
  std::vector<std::string> needed = file.imports();
  std::set<std::string> seen;
  for (size_t i = 0; i < needed.size(); ++i) {
    const std::wstring name = to_wide(needed[i]);
    if (!seen.insert(needed[i]).second || is_redirected(name)) continue;
    const std::wstring found = search_path(folders.c_str(), name, L".dll");
    if (same_name(found, (system / name).native())) continue;
    const ProgramFile dll(found);
    if (!dll || dll.is_32_bit() != file.is_32_bit()) return needed[i];
    for (const std::string& next : dll.imports()) needed.push_back(next);
  }
  return {};
}

}  // namespace

ProgramFile::ProgramFile(const fs::path& path) {
  const Handle file = open_shared(path, GENERIC_READ);
  if (!file) return;
  const Handle section(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  const DWORD size = GetFileSize(file.get(), nullptr);
  if (section)
    *view_.put() = static_cast<const char*>(MapViewOfFile(section.get(), FILE_MAP_READ, 0, 0, size));
  if (view_) bytes_ = {view_.get(), size};
  const auto start = field_at<IMAGE_DOS_HEADER>(bytes_, 0);
  if (start.e_magic != IMAGE_DOS_SIGNATURE || static_cast<DWORD>(start.e_lfanew) >= bytes_.size()) return;
  from_headers_ = bytes_.substr(static_cast<size_t>(start.e_lfanew));
  headers_ = field_at<IMAGE_NT_HEADERS32>(from_headers_, 0);
}

std::string_view ProgramFile::at(DWORD address) const {
  const size_t first =
      offsetof(IMAGE_NT_HEADERS32, OptionalHeader) + headers_.FileHeader.SizeOfOptionalHeader;
  for (size_t i = 0; i < headers_.FileHeader.NumberOfSections; ++i) {
    const auto section =
        field_at<IMAGE_SECTION_HEADER>(from_headers_, first + i * sizeof(IMAGE_SECTION_HEADER));
    const DWORD offset = address - section.VirtualAddress;
    if (offset < section.SizeOfRawData && uint64_t{section.PointerToRawData} + offset < bytes_.size())
      return bytes_.substr(section.PointerToRawData + offset, section.SizeOfRawData - offset);
  }
  return {};
}

std::vector<std::string> ProgramFile::imports() const {
  const IMAGE_DATA_DIRECTORY* narrow = headers_.OptionalHeader.DataDirectory;
  const auto wide = field_at<IMAGE_NT_HEADERS64>(from_headers_, 0);
  const std::string_view table =
      at((is_32_bit() ? narrow : wide.OptionalHeader.DataDirectory)[IMAGE_DIRECTORY_ENTRY_IMPORT]
             .VirtualAddress);
  std::vector<std::string> dlls;
  for (;;) {
    const auto entry =
        field_at<IMAGE_IMPORT_DESCRIPTOR>(table, dlls.size() * sizeof(IMAGE_IMPORT_DESCRIPTOR));
    if (entry.Name == 0 || entry.FirstThunk == 0) return dlls;
    const std::string_view name = at(entry.Name).substr(0, MAX_PATH);
    dlls.emplace_back(name.substr(0, name.find('\0')));
  }
}

bool ProgramFile::names(std::string_view function) const {
  const std::boyer_moore_horspool_searcher searcher(function.begin(), function.end());
  return std::search(bytes_.begin(), bytes_.end(), searcher) != bytes_.end();
}

Manifest manifest_of(const fs::path& program) {
  const ACTCTXW inside{.cbSize = sizeof(ACTCTXW),
                       .dwFlags = ACTCTX_FLAG_RESOURCE_NAME_VALID,
                       .lpSource = program.c_str(),
                       .lpResourceName = MAKEINTRESOURCEW(1)};
  if (Manifest manifest(CreateActCtxW(&inside)); manifest) return manifest;
  const std::wstring file = program.native() + L".manifest";
  const ACTCTXW beside{.cbSize = sizeof(ACTCTXW), .lpSource = file.c_str()};
  return Manifest(CreateActCtxW(&beside));
}

std::string unusable_import(const fs::path& program) {
  const Manifest manifest = manifest_of(program);
  ULONG_PTR cookie = 0;
  const bool is_active = manifest && ActivateActCtx(manifest.get(), &cookie);
  std::string name = search_imports(program);
  if (is_active) DeactivateActCtx(0, cookie);
  return name;
}

}  // namespace secheap
