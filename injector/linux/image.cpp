#include "linux/image.h"

#include <elf.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <fstream>
#include <optional>
#include <sstream>

#include "arch/abi.h"
#include "command.h"
#include "common/platform.h"

namespace secheap {
namespace {

constexpr int kMaxInterpreters = 5;  // The kernel's limits.
constexpr size_t kScriptHeadSize = 256;

struct Elf {
  bool native = false;
  bool shared = false;
  uint64_t loaded_bytes = 0;
  uint64_t zeroed_bytes = 0;
  std::string loader;
};

template <typename T>
bool read_at(std::istream& file, uint64_t offset, T& value) {
  file.clear();
  file.seekg(static_cast<std::streamoff>(offset));
  return !file.read(reinterpret_cast<char*>(&value), sizeof value).fail();
}

std::optional<Elf> read_elf(std::istream& file) {
  Elf64_Ehdr header{};
  if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::nullopt;
  Elf elf{.native = header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == arch::kMachine,
          .shared = header.e_type == ET_DYN};
  for (size_t i = 0; elf.native && i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!read_at(file, header.e_phoff + i * sizeof segment, segment)) return std::nullopt;
    if (segment.p_type == PT_LOAD)
      elf.loaded_bytes = std::max(elf.loaded_bytes, segment.p_offset + segment.p_filesz);
    if (segment.p_type == PT_LOAD) elf.zeroed_bytes += segment.p_memsz - segment.p_filesz;
    if (segment.p_type == PT_INTERP) {
      char loader[PATH_MAX]{};
      read_at(file, segment.p_offset, loader);
      elf.loader.assign(loader, strnlen(loader, sizeof loader));
    }
  }
  return elf;
}

bool is_glibc_loader(const fs::path& path) { return path.filename().string().starts_with("ld-linux"); }

// Since glibc 2.33 a loader holds the text of its --version. Its symbol versions may be backports.
bool is_old_loader(const fs::path& loader) {
  constexpr std::string_view kLabel = " release version 2.";
  std::ifstream file(loader, std::ios::binary);
  for (std::string text; std::getline(file, text, '\0');) {
    if (const size_t at = text.find(kLabel); at != std::string::npos)
      return std::strtoul(text.c_str() + at + kLabel.size(), nullptr, 10) < 35;
  }
  return file.is_open();
}

// Zero, or the error that execve would give.
int check_executable(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return errno;
  if (S_ISDIR(status.st_mode)) return EISDIR;
  return S_ISREG(status.st_mode) && eaccess(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

int search(const std::string& name, fs::path& found) {
  if (name.empty() || name.find('/') != std::string::npos) return check_executable(found = name);
  int error = ENOENT;
  std::istringstream folders(environment_variable("PATH").value_or("/bin:/usr/bin") + ':');
  for (std::string folder; std::getline(folders, folder, ':');) {
    found = fs::path(folder.empty() ? "." : folder) / name;
    const int result = check_executable(found);
    if (result == 0) return 0;
    if (result == EACCES && eaccess(found.c_str(), F_OK) == 0) error = EACCES;
  }
  return error;
}

// What execvp starts for a file that is not machine code. It looks through "#!/usr/bin/env NAME".
fs::path interpreter_of(std::istream& file) {
  char head[kScriptHeadSize]{};
  read_at(file, 0, head);
  const std::string_view text(head, strnlen(head, sizeof head));
  if (!text.starts_with("#!")) return "/bin/sh";
  const std::string_view line = text.substr(0, text.find('\n'));
  const size_t start = line.find_first_not_of(" \t", 2);
  if (start == std::string_view::npos) return "/bin/sh";
  // To the kernel, a carriage return is part of the name.
  const size_t end = std::min(line.find_first_of(" \t", start), line.size());
  fs::path interpreter = line.substr(start, end - start);
  std::istringstream words(std::string(line.substr(end)));
  for (std::string word; interpreter.filename() == "env" && words >> word;) {
    if (word.starts_with('-') || word.find('=') != std::string::npos) continue;
    if (fs::path named; search(word, named) == 0) return named;
  }
  return interpreter;
}

// The loader ignores LD_PRELOAD's paths in a process that gains privilege.
std::string privilege_refusal(const fs::path& path) {
  if (getuid() != geteuid() || getgid() != getegid()) return "would inherit a set-user-ID or set-group-ID";
  struct stat status{};
  struct statvfs mount{};
  if (stat(path.c_str(), &status) != 0) return {};
  if (statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0) return {};
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)
    return "has file capabilities";
  if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) return {};
  if ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) return "is set-user-ID";
  const bool sets_group = (status.st_mode & S_ISGID) != 0 && (status.st_mode & S_IXGRP) != 0;
  return sets_group && status.st_gid != getgid() ? "is set-group-ID" : "";
}

Image inspect_code(const fs::path& path, const Elf& elf) {
  if (!elf.native) return {path, std::string("is not a ") + arch::kMachineName + " program", true};
  if (elf.loader.empty() && !is_glibc_loader(path)) return {path, "is statically linked"};
  if (!elf.loader.empty() && !is_glibc_loader(elf.loader)) return {path, "does not use glibc", true};
  return {path};
}

}  // namespace

fs::path find_program(const std::string& name) {
  fs::path found;
  const int error = search(name, found);
  if (error == 0) return found;
  throw Failure(error == ENOENT ? kExitNotFound : kExitCannotRun,
                "cannot run '" + name + "': " + std::strerror(error));
}

Image inspect_program(const fs::path& program) {
  fs::path path = program;
  // Where the chain breaks or is too long, execve fails and names the cause.
  for (int depth = 0; depth <= kMaxInterpreters && check_executable(path) == 0; ++depth) {
    path = fs::canonical(path);
    std::ifstream file(path, std::ios::binary);
    if (!file) return {path, "is unreadable, so SecHeap cannot tell whether it takes the library"};
    if (const std::optional<Elf> elf = read_elf(file)) {
      const Image image = inspect_code(path, *elf);
      return image.refusal.empty() ? Image{path, privilege_refusal(path)} : image;
    }
    path = interpreter_of(file);
  }
  return {path};
}

Image inspect_code_file(const fs::path& program) {
  std::error_code unseen;
  std::ifstream file;
  if (is_regular_file(program, unseen)) file.open(program, std::ios::binary);
  if (!file.is_open()) return {program};
  if (const std::optional<Elf> elf = read_elf(file)) {
    const Image image = inspect_code(program, *elf);
    return image.refusal.empty() && is_old_loader(elf->loader) ? Image{program, "uses a glibc before 2.35"}
                                                               : image;
  }
  return {weakly_canonical(interpreter_of(file), unseen)};
}

bool is_loadable_library(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  const std::optional<Elf> elf = read_elf(file);
  return elf && elf->native && elf->shared && elf->loaded_bytes <= fs::file_size(path);
}

uint64_t zeroed_bytes_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return read_elf(file).value_or(Elf{}).zeroed_bytes;
}

fs::path find_library() {
  const fs::path prefix = own_path().parent_path().parent_path();
  for (const char* folder : {"lib", arch::kLibraryFolders[0], arch::kLibraryFolders[1]}) {
    const fs::path path = prefix / folder / kLibraryName;
    if (access(path.c_str(), F_OK) != 0) continue;
    if (!is_loadable_library(path))
      throw std::runtime_error("'" + path.string() + "' is damaged or unreadable");
    return path;
  }
  throw std::runtime_error("'" + (prefix / "lib" / kLibraryName).string() + "' is missing");
}

}  // namespace secheap
