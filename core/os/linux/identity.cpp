#include "os/identity.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/utsname.h>

#include <charconv>
#include <ctime>
#include <span>

#include "base/bits.h"
#include "os/linux/file.h"
#include "os/linux/proc.h"
#include "os/linux/system.h"

namespace secheap::os {
namespace {

constinit uint32_t noted_id = 0;
constinit char noted_host[sizeof utsname::nodename] = {};

using Segments = std::span<const Elf64_Phdr>;

Segments segments_of(const dl_find_object& found, bool is_program) {
  // A program with gaps between its segments is found one segment at a time, without its header.
  if (is_program) return {pointer_to<const Elf64_Phdr>(getauxval(AT_PHDR)), getauxval(AT_PHNUM)};
  const auto* header = static_cast<const Elf64_Ehdr*>(found.dlfo_map_start);
  if (static_cast<uint32_t>(load_word(header)) != 0x464C457F) return {};
  if (header->e_phoff > 4 * kKiB || header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr) > 4 * kKiB)
    return {};
  return {pointer_to<const Elf64_Phdr>(address_of(header) + header->e_phoff), header->e_phnum};
}

std::span<const uint8_t> build_id_in(uintptr_t notes, size_t size, size_t alignment) {
  constexpr uint32_t kGnu = 'G' | 'N' << 8 | 'U' << 16;
  for (size_t at = 0; at + sizeof(Elf64_Nhdr) + sizeof ELF_NOTE_GNU <= size;) {
    const auto& note = *pointer_to<const Elf64_Nhdr>(notes + at);
    const size_t id = align_up(at + sizeof note + note.n_namesz, alignment);
    const size_t end = id + note.n_descsz;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU && end <= size &&
        *pointer_to<const uint32_t>(address_of(&note + 1)) == kGnu)
      return {pointer_to<const uint8_t>(notes + id), note.n_descsz};
    at = align_up(end, alignment);
  }
  return {};
}

}  // namespace

std::span<const uint8_t> build_id_of(const dl_find_object& found, bool is_program) {
  const uintptr_t start = address_of(found.dlfo_map_start);
  const uintptr_t end = address_of(found.dlfo_map_end);
  for (const Elf64_Phdr& segment : segments_of(found, is_program)) {
    const uintptr_t notes = found.dlfo_link_map->l_addr + segment.p_vaddr;
    const bool is_mapped = is_program || (notes >= start && notes <= end && segment.p_memsz <= end - notes);
    if (segment.p_type != PT_NOTE || !is_mapped) continue;
    const std::span<const uint8_t> id = build_id_in(notes, segment.p_memsz, segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  return {};
}

void note_process_id() { noted_id = process_id(); }

void note_process_id_in_child() {
  // The kernel names a thread's clock after its id, which libc knows without asking, but not after a clone.
  clockid_t clock = 0;
  if (pthread_getcpuclockid(pthread_self(), &clock) == 0) noted_id = static_cast<uint32_t>(~(clock >> 3));
  note_process_id();
}

uint32_t noted_process_id() { return noted_id; }

uint32_t process_id() {
  const long id = system_call(SYS_getpid);
  return id > 0 ? static_cast<uint32_t>(id) : noted_id;
}

uint32_t thread_id() { return static_cast<uint32_t>(larger(system_call(SYS_gettid), 0L)); }

ProcessKey key_of(uint32_t pid) {
  Text<32> path;
  if (pid == process_id()) {
    path << "/proc/self/stat";  // /proc may be that of an outer pid namespace.
  } else {
    (path << "/proc/").decimal(pid) << "/stat";
  }
  char line[512] = {};
  const std::string_view start = stat_field(File(path.c_str(), O_RDONLY).read(line), 19);
  ProcessKey key = {pid};
  std::from_chars(start.begin(), start.end(), key.start);
  return key;
}

void write_image_path(TextWriter& out) {
  char path[kPathCapacity] = {};
  const long size = system_call(SYS_readlink, "/proc/self/exe", path, sizeof path);
  if (size > 0) out << without_deletion_mark({path, static_cast<size_t>(size)});
}

void note_host_name() {
  utsname names = {};
  if (system_call(SYS_uname, &names) == 0) TextWriter(noted_host, sizeof noted_host) << names.nodename;
}

void write_host_name(TextWriter& out) {
  char name[sizeof noted_host] = {};
  const std::string_view line = File("/proc/sys/kernel/hostname", O_RDONLY).read(name);
  out << (line.size() > 1 ? slice(line, 0, line.size() - 1) : noted_host);
}

// getpwuid would load libraries and use the heap.
void write_user(TextWriter& out) {
  const long user = system_call(SYS_geteuid);
  if (user < 0) return;
  Text<16> number;
  number.decimal(static_cast<uint64_t>(user)) << ':';
  const File accounts("/etc/passwd", O_RDONLY | O_NONBLOCK);
  Text<192> line;
  char buffer[256];
  for (std::string_view piece; !(piece = accounts.read(buffer)).empty();) {
    for (const char character : piece) {
      line << character;
      if (character != '\n') continue;
      std::string_view rest = line.view();
      const auto next_field = [&rest] {
        const std::string_view field = slice(rest, 0, first_of(rest, ":"));
        rest.remove_prefix(smaller(field.size() + 1, rest.size()));
        return field;
      };
      const std::string_view name = next_field();
      next_field();
      if (rest.starts_with(number.view())) {
        out << name;
        return;
      }
      line.clear();
    }
  }
  out.decimal(static_cast<uint64_t>(user));
}

void write_file_version(TextWriter& /*out*/) {}

uint64_t wall_clock() {
  timespec now = {};
  // As a rule time() needs no system call.
  if (system_call(SYS_clock_gettime, CLOCK_REALTIME, &now) != 0) now.tv_sec = time(nullptr);
  return static_cast<uint64_t>(now.tv_sec * 1000 + now.tv_nsec / 1000000);
}

bool locate(uintptr_t address, Location& location) {
  // Unlike dladdr and dl_iterate_phdr, this takes no lock.
  dl_find_object found = {};
  if (_dl_find_object(pointer_to(address), &found) != 0) return false;
  const link_map& module = *found.dlfo_link_map;
  for (const char* name = module.l_name; *name != '\0'; ++name) location.module << *name;
  const bool is_program = location.module.size() == 0;
  if (is_program) write_image_path(location.module);
  location.name << base_name(location.module.view(), false);
  location.offset = address - module.l_addr;
  location.start = address_of(found.dlfo_map_start);
  location.size = address_of(found.dlfo_map_end) - location.start;
  for (const uint8_t byte : build_id_of(found, is_program)) location.build_id << Hex{byte, 2};
  return true;
}

void complete_path(Location& location, char (&room)[kPathSearchRoom]) {
  static_assert(kPathSearchRoom == Mappings::kBufferSize);
  if (location.module.view().starts_with('/')) return;
  Mapping mapping{};
  for (Mappings mappings(room); mappings.next(mapping);) {
    if (address_of(mapping.end) <= location.start) continue;
    if (address_of(mapping.start) > location.start || !mapping.name.starts_with('/')) return;
    location.module.clear();
    location.module << without_deletion_mark(mapping.name);
    return;
  }
}

uintptr_t program_address() { return getauxval(AT_ENTRY); }

uint64_t module_stamp(uintptr_t address) {
  dl_find_object found = {};
  if (_dl_find_object(pointer_to(address), &found) != 0) return 0;
  uint64_t stamp = 1;
  for (const char* name = found.dlfo_link_map->l_name; *name != '\0'; ++name)
    stamp = stamp * 257 + static_cast<uint8_t>(*name);
  return stamp;
}

}  // namespace secheap::os
