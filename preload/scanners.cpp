#include "preload/scanners.h"

#include <elf.h>
#include <sys/mman.h>

#include <span>

#include "base/bits.h"
#include "os/linux/syscall.h"
#include "os/pages.h"

extern "C" {
[[gnu::visibility("hidden")]] extern char __ehdr_start[];
}

namespace secheap::preload {

void hide_data_from_scanners() {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(__ehdr_start);
  const std::span segments(reinterpret_cast<Elf64_Phdr*>(__ehdr_start + header->e_phoff), header->e_phnum);
  const size_t size = align_up(header->e_phoff + segments.size_bytes(), os::kPageSize);
  if (!os::protect(__ehdr_start, size, os::Access::kReadWrite)) return;
  int access = PROT_READ;
  for (Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    if ((segment.p_flags & PF_W) != 0) segment.p_memsz = segment.p_filesz;
    // Some linkers put the headers in one segment with code.
    if (segment.p_offset == 0 && (segment.p_flags & PF_X) != 0) access |= PROT_EXEC;
  }
  os::system_call(SYS_mprotect, __ehdr_start, size, access);
}

}  // namespace secheap::preload
