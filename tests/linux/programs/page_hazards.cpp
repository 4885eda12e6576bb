// Programs that change the pages of their own blocks, read all their memory, or have wrong unwind tables.
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <string>
#include <vector>

#include "hazard.h"

extern "C" void call_from_misdescribed_frame(void (*callee)());

asm(R"(
  .pushsection .text
call_from_misdescribed_frame:
  .cfi_startproc
  push %rbx
  xor %ebx, %ebx
  .cfi_def_cfa %rbx, 4096
  call *%rdi
  pop %rbx
  ret
  .cfi_endproc
  .popsection
)");

namespace secheap::test {
namespace {

char* page_of(char* address) { return address - reinterpret_cast<uintptr_t>(address) % kPage; }

// Each block is freed as it is, and those that follow must be ordinary.
void alter_pages(char** /*words*/) {
  for (const size_t size : {2 * kPage, 8 * kPage, 50 * kPage, 600 * kPage}) {
    for (size_t round = 0; round < 12 + 6 * kMiB / size; ++round) {
      auto* block = static_cast<char*>(std::aligned_alloc(kPage, size));
      std::memset(block, 1, size);
      if (round % 3 == 0) mlock(block, size);
      if (round % 3 == 1) need(madvise(block, size, MADV_DONTFORK) == 0, "madvise");
      if (round % 3 == 2) need(mprotect(block, size, PROT_READ) == 0, "mprotect");
      std::free(block);
    }
  }
  in_child([] { churn(300); });
}

// Each block has a return instruction at both ends. Some are freed, and the others resized in place.
void run_code_in_blocks(char** /*words*/) {
  for (const size_t size : {100, 4200, 9000, 40'000, 150'000}) {
    std::vector<char*> blocks(120);
    for (char*& block : blocks) {
      block = static_cast<char*>(std::memset(std::malloc(size), 0xC3, size));
      need(mprotect(page_of(block), block + size - page_of(block), PROT_READ | PROT_WRITE | PROT_EXEC) == 0,
           "mprotect");
    }
    for (size_t at = 0; at < blocks.size(); at += 2) std::free(blocks[at]);
    for (size_t at = 1; at < blocks.size(); at += 2) {
      if (std::realloc(blocks[at], size - 1) != blocks[at]) continue;
      for (char* code : {blocks[at], blocks[at] + size - 2}) reinterpret_cast<void (*)()>(code)();
    }
  }
}

void protect_unseen(char* page, long access) {
  long number = SYS_mprotect;
  asm volatile("syscall" : "+a"(number) : "D"(page), "S"(kPage), "d"(access) : "rcx", "r11", "memory");
}

void block_all_signals() {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
}

// HOW SIZE [at|before]. The block is so large that glibc would map it alone, and only unmap it. With a third
// word it first shrinks, to end at or before the changed page.
void change_pages_and_free(char** words) {
  constexpr long kSeal = 462;
  const std::string_view how = words[0];
  const size_t size = std::stoul(words[1]);
  const int file = memfd_create("pages", 0);
  const std::string text(kPage, 'f');
  need(write(file, text.data(), kPage) == kPage, "write");
  const auto map_file = [file](char* at, int flags) {
    return static_cast<char*>(mmap(at, kPage, PROT_READ | PROT_WRITE, flags, file, 0));
  };
  const char* kept = map_file(nullptr, MAP_SHARED);

  auto* block = static_cast<char*>(std::memset(std::malloc(size), 1, size));
  char* page = page_of(block + size / 4 * 3 + (words[2] != nullptr && words[2][0] == 'b' ? 2 * kPage : 0));
  if (how == "anonymous")
    need(mmap(page, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page, "mmap");
  if (how == "private-file") map_file(page, MAP_PRIVATE | MAP_FIXED);
  if (how == "shared-file") map_file(page, MAP_SHARED | MAP_FIXED);
  if (how == "last-page") map_file(page_of(block + size - 1), MAP_SHARED | MAP_FIXED);
  if (how == "moved-file")
    mremap(map_file(nullptr, MAP_SHARED), kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, page);
  if (how == "raw-file")
    syscall(SYS_mmap, page, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  if (how == "segment") {
    const int segment = shmget(IPC_PRIVATE, kPage, 0600);
    kept = static_cast<char*>(std::memset(shmat(segment, page, SHM_REMAP), 'f', kPage));
    kept = static_cast<char*>(shmat(segment, nullptr, 0));
    shmctl(segment, IPC_RMID, nullptr);
  }
  if (how == "raw-protect") syscall(SYS_mprotect, page, kPage, PROT_NONE);
  if (how == "unseen-protect") protect_unseen(page, PROT_NONE);
  if (how == "unmapped") munmap(page, kPage);
  if (how == "sealed") mprotect(page, kPage, PROT_READ), syscall(kSeal, page, kPage, 0);
  if (words[2] != nullptr) {
    block_all_signals();
    block = static_cast<char*>(std::realloc(block, size / 4 * 3));
  }
  std::free(block);

  for (int round = 0; round < 200; ++round) {
    block = static_cast<char*>(std::calloc(1, size));
    need(block[0] == 0 && std::memcmp(block, block + 1, size - 1) == 0, "calloc zeroes");
    std::free(std::memset(block, 1, size));
  }
  need(std::string_view(kept, kPage) == text, "the file keeps its contents");
}

// As a conservative collector or a checkpointer does. The heap has far more than 1,024 guards.
void read_all_mappings(char** /*words*/) {
  for (int count = 0; count < 1500; ++count) need(std::malloc(1100 * kKiB) != nullptr, "malloc");
  for (int count = 0; count < 3000; ++count) need(std::malloc(30'000) != nullptr, "malloc");
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* from = nullptr;
    char* to = nullptr;
    if (line.find(" rw-p ") == std::string::npos || std::sscanf(line.c_str(), "%p-%p", &from, &to) != 2)
      continue;
    for (; from < to; from += kPage) [[maybe_unused]]
      const char byte = *static_cast<volatile char*>(from);
  }
}

void allocate_below_wrong_table(char** /*words*/) {
  block_all_signals();
  call_from_misdescribed_frame([] { churn(50); });
}

}  // namespace

Hazards page_hazards() {
  static constexpr Hazard kAll[] = {{"alter-pages", alter_pages},
                                    {"run-code-in-blocks", run_code_in_blocks},
                                    {"change-pages-and-free", change_pages_and_free},
                                    {"read-all-mappings", read_all_mappings},
                                    {"allocate-below-wrong-table", allocate_below_wrong_table}};
  return kAll;
}

}  // namespace secheap::test
