#include "rules/linux/root_files.h"

#include <dlfcn.h>
#include <elf.h>
#include <gnu/libc-version.h>

#include <chrono>
#include <cstddef>
#include <fstream>
#include <sstream>
#include <thread>

#include "arch/abi.h"
#include "common/platform.h"
#include "linux/image.h"
#include "os/linux/policy_files.h"

namespace secheap::rules {
namespace {

// The file of a 32-bit shared library that has no code and no symbol. `machine` is an ELF header's.
std::string empty_library(uint16_t machine) {
  struct Image {
    Elf32_Ehdr header;
    Elf32_Phdr segments[3];
    Elf32_Dyn dynamic[6];
    Elf32_Word hash[4];  // One bucket and one chain, both empty.
    Elf32_Sym symbols[1];
    char names[4];
  };
  constexpr auto kSize = static_cast<Elf32_Word>(sizeof(Image));
  constexpr auto kDynamic = static_cast<Elf32_Word>(offsetof(Image, dynamic));
  constexpr auto kDynamicSize = static_cast<Elf32_Word>(sizeof(Image::dynamic));
  const Image image{
      .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS32, ELFDATA2LSB, EV_CURRENT},
                 .e_type = ET_DYN,
                 .e_machine = machine,
                 .e_version = EV_CURRENT,
                 .e_phoff = offsetof(Image, segments),
                 .e_ehsize = sizeof(Elf32_Ehdr),
                 .e_phentsize = sizeof(Elf32_Phdr),
                 .e_phnum = 3},
      // Without the last, the loader would make the program's stack executable.
      .segments = {{PT_LOAD, 0, 0, 0, kSize, kSize, PF_R | PF_W, arch::kPageSize},
                   {PT_DYNAMIC, kDynamic, kDynamic, kDynamic, kDynamicSize, kDynamicSize, PF_R | PF_W, 4},
                   {PT_GNU_STACK, 0, 0, 0, 0, 0, PF_R | PF_W, 16}},
      .dynamic = {{DT_HASH, {offsetof(Image, hash)}},
                  {DT_SYMTAB, {offsetof(Image, symbols)}},
                  {DT_SYMENT, {sizeof(Elf32_Sym)}},
                  {DT_STRTAB, {offsetof(Image, names)}},
                  {DT_STRSZ, {sizeof(Image::names)}},
                  {DT_NULL, {0}}},
      .hash = {1, 1, 0, 0},
  };
  return {reinterpret_cast<const char*>(&image), sizeof image};
}

fs::path place_for(const char* folder) { return fs::path(os::kPreloadFolder) / folder / kLibraryName; }

// $LIB makes every loader call readlink, which an inherited filter may forbid. So it is used only where a
// 32-bit loader would complain of the 64-bit library.
std::string own_entry() {
  const bool has_narrow_loader = fs::exists("/lib/ld-linux.so.2") || fs::exists("/libx32/ld-linux-x32.so.2");
  return place_for(has_narrow_loader ? "$LIB" : "lib64");
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file && exists(path)) throw std::runtime_error("cannot read '" + path.string() + "'");
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

// Takes out the entries that `is_unwanted` picks, and the lines that held nothing else.
template <class Pick>
std::string without_entries(const std::string& list, Pick is_unwanted) {
  constexpr char kSeparators[] = ": \t";
  std::string kept;
  std::istringstream lines(list);
  for (std::string line; std::getline(lines, line);) {
    const size_t length = line.size();
    for (size_t from = 0; (from = line.find_first_not_of(kSeparators, from)) < line.find('#');) {
      const size_t to = std::min({line.find_first_of(kSeparators, from), line.find('#'), line.size()});
      if (is_unwanted(line.substr(from, to - from))) {
        line.erase(from, to - from);
      } else {
        from = to;
      }
    }
    if (line.size() == length || line.find_first_not_of(kSeparators) != std::string::npos)
      kept += line + (lines.eof() ? "" : "\n");
  }
  return kept;
}

// Also one that was written by hand, which would protect every program whatever the rules say.
bool is_secheap(const std::string& entry) { return to_path(entry).filename() == kLibraryName; }

bool lists_own_entry(const std::string& list) {
  return without_entries(list, [](const std::string& entry) {
           return entry == place_for("$LIB") || entry == place_for("lib64");
         }) != list;
}

void write_list(const std::string& list) {
  const fs::path file = fs::weakly_canonical(kPreloadList);
  if (std::error_code error; list.empty() && file == kPreloadList && remove(file, error)) return;
  replace_file(file, list);
}

// Whoever can change the library, or a folder above it, could run code as root. Returns whether all may read
// it.
bool check_rights(const fs::path& library) {
  bool is_public = true;
  for (fs::path path = library; path.has_relative_path(); path = path.parent_path()) {
    struct stat status{};
    const bool is_known = stat(path.c_str(), &status) == 0;
    // In a folder such as /tmp, nobody can rename what is root's.
    if (S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) != 0) status.st_mode &= ~(S_IWGRP | S_IWOTH);
    if (!is_known || !os::is_roots_alone(status)) {
      throw std::runtime_error("every program would load '" + library.string() +
                               "', so only root may be able to change it, but other users can change '" +
                               path.string() + "'; install SecHeap under /usr");
    }
    is_public = is_public && (status.st_mode & (path == library ? S_IROTH : S_IXOTH)) != 0;
  }
  return is_public;
}

bool has_wide_libc_in_lib() {
  Dl_info libc{};
  return dladdr(gnu_get_libc_version(), &libc) != 0 &&
         fs::canonical(libc.dli_fname).parent_path().filename() == "lib";
}

bool lay_out_folder(const fs::path& library) {
  const bool is_public = check_rights(library);
  bool changed = false;
  const auto put_file = [&](const char* folder, const std::string& contents) {
    const fs::path place = place_for(folder);
    if (!is_symlink(place) && contents_of(place) == contents) return;
    make_public_folders(place.parent_path());
    replace_file(place, contents);
    changed = true;
  };
  const auto put_library = [&](const char* folder) {
    // Other users' loaders would complain of a link into root's private folder.
    if (!is_public) return put_file(folder, contents_of(library));
    const fs::path place = place_for(folder);
    if (std::error_code missing; read_symlink(place, missing) == library) return;
    make_public_folders(place.parent_path());
    replace_link(place, library);
    changed = true;
  };
  for (const char* folder : arch::kLibraryFolders) put_library(folder);
  for (const arch::NarrowAbi& abi : arch::kNarrowAbis) {
    for (const char* folder : abi.folders) put_file(folder, empty_library(abi.machine));
  }
  has_wide_libc_in_lib() ? put_library("lib") : put_file("lib", empty_library(arch::kNarrowAbis[0].machine));
  return changed;
}

// A library that the loader cannot take would keep every program from starting, this one too.
void try_entry() {
  const std::string said =
      output_of_tool({"/bin/sh", "-c", R"(LD_PRELOAD=$1 exec "$0" --version 2>&1)", own_path(), own_entry()})
          .value_or("");
  // The loader may have complaints of other entries.
  if (said.ends_with("secheap " SECHEAP_VERSION "\n") && said.find(kLibraryName) == std::string::npos) return;
  throw std::runtime_error("a trial start with the library failed, so nothing was enabled: " + said);
}

}  // namespace

Preloading preloading() {
  if (!lists_own_entry(contents_of(kPreloadList)))
    return fs::exists(os::kPreloadFolder) ? Preloading::kDamaged : Preloading::kOff;
  return is_loadable_library(place_for(arch::kLibraryFolders[0])) ? Preloading::kOn : Preloading::kDamaged;
}

bool enable_preloading() {
  const std::string list = contents_of(kPreloadList);
  std::string wanted = without_entries(
      list, [](const std::string& entry) { return entry != own_entry() && is_secheap(entry); });
  if (!lists_own_entry(wanted))
    wanted += (wanted.empty() || wanted.ends_with('\n') ? "" : "\n") + own_entry() + '\n';
  try {
    const bool changed = lay_out_folder(fs::canonical(find_library()));
    if (wanted == list) return changed;
    try_entry();
    write_list(wanted);
    return true;
  } catch (const std::exception&) {
    if (std::error_code ignored; !lists_own_entry(list)) fs::remove_all(os::kPreloadFolder, ignored);
    throw;
  }
}

bool disable_preloading() {
  const std::string list = contents_of(kPreloadList);
  const std::string wanted = without_entries(list, is_secheap);
  if (wanted != list) {
    write_list(wanted);
    // A loader that has just read the old list would complain of the missing file.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  return fs::remove_all(os::kPreloadFolder) != 0 || wanted != list;
}

}  // namespace secheap::rules
