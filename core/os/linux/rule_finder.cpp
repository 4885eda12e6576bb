#include "os/linux/rule_finder.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include <span>

#include "os/linux/eh_frame.h"
#include "os/pages.h"

namespace secheap::os {
namespace {

using Kind = FrameRule::Kind;

// Keys from here up are no addresses.
constexpr uint64_t kFirstBuildKey = uint64_t{1} << (RuleCache::kKeyBits - 1);

// The loader lists modules in the order of their loading. Those ahead of its own entry came with the program,
// and their links never change.
bool is_permanent(const void* module) {
  dl_find_object loader;
  if (_dl_find_object(pointer_to(getauxval(AT_BASE)), &loader) != 0) return false;
  for (const link_map* entry = loader.dlfo_link_map; entry != nullptr; entry = entry->l_prev) {
    if (entry == module) return true;
  }
  return false;
}

uint64_t hash_of_build_note(uintptr_t notes, size_t size, size_t alignment) {
  constexpr size_t kHeaderSize = sizeof(Elf64_Nhdr) + sizeof ELF_NOTE_GNU;
  constexpr uint32_t kGnu = 'G' | 'N' << 8 | 'U' << 16;
  for (size_t at = 0; at + kHeaderSize <= size;) {
    const auto& note = *pointer_to<const Elf64_Nhdr>(notes + at);
    const size_t id = align_up(at + sizeof note + note.n_namesz, alignment);
    const size_t end = id + note.n_descsz;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU && note.n_descsz >= 8 &&
        end <= size && *pointer_to<const uint32_t>(address_of(&note + 1)) == kGnu) {
      const uint64_t hash =
          load_word(pointer_to(notes + id)) * 0x9e3779b97f4a7c15 + load_word(pointer_to(notes + end - 8));
      return hash ^ hash >> 32;
    }
    at = align_up(end, alignment);
  }
  return 0;
}

// Zero if the module has none.
uint64_t hash_of_build_id(uintptr_t start, size_t size, uintptr_t bias) {
  const auto& header = *pointer_to<const Elf64_Ehdr>(start);
  constexpr uint32_t kMagic = ELFMAG0 | ELFMAG1 << 8 | ELFMAG2 << 16 | ELFMAG3 << 24;
  if (static_cast<uint32_t>(load_word(header.e_ident)) != kMagic || header.e_phoff > kPageSize ||
      header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr) > kPageSize)
    return 0;
  for (const auto& segment :
       std::span(pointer_to<const Elf64_Phdr>(start + header.e_phoff), header.e_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const size_t offset = bias + segment.p_vaddr - start;
    if (offset > size || segment.p_memsz > size - offset) continue;
    const uint64_t hash = hash_of_build_note(start + offset, segment.p_memsz, segment.p_align == 8 ? 8 : 4);
    if (hash != 0) return hash;
  }
  return 0;
}

}  // namespace

bool RuleFinder::enter_module(uintptr_t pc) {
  dl_find_object found;
  if (_dl_find_object(pointer_to(pc - 1), &found) != 0) return false;
  start_ = address_of(found.dlfo_map_start);
  size_ = address_of(found.dlfo_map_end) - start_;
  link_map_ = found.dlfo_link_map;
  build_ = hash_of_build_id(start_, size_, found.dlfo_link_map->l_addr);
  return true;
}

FrameRule RuleFinder::find(RuleCache& cache, uintptr_t pc) {
  if (pc - 1 - start_ >= size_) {
    if (const FrameRule known = cache.find(pc); known.kind() != Kind::kUnknown) return known;
    if (!enter_module(pc)) return FrameRule(Kind::kOutermost);  // Generated code, or no code at all.
  }

  const uint64_t build_key = kFirstBuildKey + (build_ + pc - start_) % kFirstBuildKey;
  FrameRule rule = build_ != 0 ? cache.find(build_key) : FrameRule();
  if (rule.kind() == Kind::kUnknown) rule = cache.find(pc);
  if (rule.kind() != Kind::kUnknown) return rule;

  rule = read_frame_rule(pc);
  if (is_permanent(link_map_)) {
    if (pc < kFirstBuildKey) cache.add(pc, rule);
  } else if (build_ != 0) {
    cache.add(build_key, rule);
  }
  return rule;
}

}  // namespace secheap::os
