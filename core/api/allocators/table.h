// The private allocators that SecHeap can replace, and their functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace secheap::allocators {

enum class Action : uint8_t {
  kAllocate,
  kResize,
  kResizeThrough,  // Updates the pointer whose address it gets, and returns an error number.
  kResizeInPlace,  // Returns the block's new size.
  kExpand,         // Returns the block, or null if it would have to move.
  kRelease,
  kMeasure,
  kMeasureEnclosing,
  kDescribe,  // Fills in Firefox's jemalloc_ptr_info_t.
  kGoodSize,
  kOwn,      // True for SecHeap's blocks.
  kDisown,   // False for SecHeap's blocks.
  kControl,  // jemalloc's mallctl, whose new value may be a list of blocks.
  kOpenArena,
  kCloseArena,
  kSelectHeap,  // The program picks the heap for the calls that follow, so those stay its allocator's.
};

enum Trait : uint16_t {
  kRequired = 1,
  kZeroed = 2,
  kPageAligned = 4,
  kWholePages = 8,
  kNeedsBlock = 16,  // The function takes no null, and may keep a block where it is whatever its flags say.
  kFreesOnFailure = 32,
  kAnyOwner = 64,  // A program may define the function to put a header before each block.
  kStdcall = 128,
  kHot = 256,  // The handler is compiled for this function alone.
};

inline constexpr size_t kMaxArguments = 6;

// `arguments` has a letter for each argument:
//
//   s size    n count    a alignment    p block          t text          l the text's greatest length
//   f jemalloc's flags   w HeapAlloc's  r Firefox's arena               o where the result goes
//   x extra size that is welcome        z must be zero   h a heap of the allocator's own    _ ignored
//
// The strings are arrays, so that the loader has nothing to relocate.
struct Signature {
  char name[64];
  char arguments[kMaxArguments + 1];
  Action action;
  uint16_t traits = 0;

  [[nodiscard]] constexpr bool has(Trait trait) const { return (traits & trait) != 0; }
  // The position of the argument with this letter, or the arity if there is none.
  [[nodiscard]] constexpr size_t position_of(char letter) const {
    size_t at = 0;
    while (arguments[at] != '\0' && arguments[at] != letter) ++at;
    return at;
  }
  [[nodiscard]] constexpr size_t arity() const { return position_of('\0'); }
  [[nodiscard]] constexpr bool takes(char letter) const { return position_of(letter) != arity(); }
};

using enum Action;

// clang-format off

// Any allocator may have these, both as they stand and with its prefix.
inline constexpr Signature kStandard[] = {
    {"malloc", "s", kAllocate, kRequired | kHot},
    {"calloc", "ns", kAllocate, kRequired | kZeroed | kHot},
    {"realloc", "ps", kResize, kRequired},
    {"free", "p", kRelease, kRequired | kHot},
    {"cfree", "p", kRelease},
    {"free_sized", "p_", kRelease},
    {"free_aligned_sized", "p__", kRelease},
    {"memalign", "as", kAllocate},
    {"aligned_alloc", "as", kAllocate},
    {"posix_memalign", "oas", kAllocate},
    {"valloc", "s", kAllocate, kPageAligned},
    {"pvalloc", "s", kAllocate, kPageAligned | kWholePages},
    {"reallocarray", "pns", kResize},
    {"reallocarr", "pns", kResizeThrough},
    {"reallocf", "ps", kResize, kFreesOnFailure},
    {"strdup", "t", kAllocate},
    {"strndup", "tl", kAllocate},
    {"malloc_usable_size", "p", kMeasure, kHot},
    {"malloc_size", "p", kMeasure},
    {"malloc_good_size", "s", kGoodSize},
    {"nallocx", "sf", kGoodSize},
};

// Any allocator may have these, only as they stand. `new` ends in one of the functions above, or stays its own.
inline constexpr Signature kUnprefixed[] = {
    {"vfree", "p", kRelease},
    {"__libc_free", "p", kRelease},
    {"__libc_cfree", "p", kRelease},
    {"__libc_realloc", "ps", kResize},
    {"_ZdlPv", "p", kRelease, kAnyOwner | kHot},
    {"_ZdaPv", "p", kRelease, kAnyOwner},
    {"_ZdlPvm", "p_", kRelease, kAnyOwner},
    {"_ZdaPvm", "p_", kRelease, kAnyOwner},
    {"_ZdlPvRKSt9nothrow_t", "p_", kRelease, kAnyOwner},
    {"_ZdaPvRKSt9nothrow_t", "p_", kRelease, kAnyOwner},
    {"_ZdlPvSt11align_val_t", "p_", kRelease, kAnyOwner},
    {"_ZdaPvSt11align_val_t", "p_", kRelease, kAnyOwner},
    {"_ZdlPvmSt11align_val_t", "p__", kRelease, kAnyOwner},
    {"_ZdaPvmSt11align_val_t", "p__", kRelease, kAnyOwner},
    {"_ZdlPvSt11align_val_tRKSt9nothrow_t", "p__", kRelease, kAnyOwner},
    {"_ZdaPvSt11align_val_tRKSt9nothrow_t", "p__", kRelease, kAnyOwner},
};

inline constexpr Signature kFirefoxFunctions[] = {
    {"moz_arena_malloc", "rs", kAllocate, kRequired | kHot},
    {"moz_arena_calloc", "rns", kAllocate, kRequired | kZeroed},
    {"moz_arena_memalign", "ras", kAllocate, kRequired},
    {"moz_arena_realloc", "rps", kResize, kRequired},
    {"moz_arena_free", "rp", kRelease, kRequired},
    {"moz_create_arena_with_params", "_", kOpenArena},
    {"moz_dispose_arena", "r", kCloseArena},
    {"moz_xmalloc", "s", kAllocate, kHot},
    {"moz_xcalloc", "ns", kAllocate, kZeroed},
    {"moz_xrealloc", "ps", kResize},
    {"moz_xmemalign", "as", kAllocate},
    {"moz_xstrdup", "t", kAllocate},
    {"moz_xstrndup", "tl", kAllocate},
    {"moz_malloc_usable_size", "p", kMeasure},
    {"moz_malloc_size_of", "p", kMeasure},
    {"moz_malloc_enclosing_size_of", "p", kMeasureEnclosing},
    {"jemalloc_ptr_info", "po", kDescribe},
    {"_aligned_malloc", "sa", kAllocate},
    {"_aligned_free", "p", kRelease},
    {"_msize", "p", kMeasure},
    {"_expand", "ps", kExpand},
    {"_recalloc", "pns", kResize, kZeroed},
    {"_strdup", "t", kAllocate},
    {"HeapAlloc", "_ws", kAllocate, kStdcall},
    {"HeapReAlloc", "_wps", kResize, kStdcall},
    {"HeapFree", "__p", kRelease, kStdcall},
};

// As they stand, and with the prefix.
inline constexpr Signature kJemallocFunctions[] = {
    {"mallocx", "sf", kAllocate, kRequired | kHot},
    {"rallocx", "psf", kResize, kRequired | kNeedsBlock},
    {"xallocx", "psxf", kResizeInPlace, kRequired},
    {"sallocx", "p_", kMeasure, kRequired},
    {"dallocx", "p_", kRelease, kRequired | kHot},
    {"sdallocx", "p__", kRelease, kRequired | kHot},
    {"get_defrag_hint", "p", kDisown},
    {"mallctl", "___p_", kControl, kRequired},
    {"mallctlbymib", "____p_", kControl},
    {"mallctlnametomib", "___", kControl},
};

inline constexpr Signature kTcmallocFunctions[] = {
    {"tc_malloc_skip_new_handler", "s", kAllocate},
    {"tc_new", "s", kAllocate, kHot},
    {"tc_newarray", "s", kAllocate},
    {"tc_new_nothrow", "s_", kAllocate},
    {"tc_newarray_nothrow", "s_", kAllocate},
    {"tc_new_aligned", "sa", kAllocate},
    {"tc_newarray_aligned", "sa", kAllocate},
    {"tc_new_aligned_nothrow", "sa_", kAllocate},
    {"tc_newarray_aligned_nothrow", "sa_", kAllocate},
    {"tc_delete", "p", kRelease},
    {"tc_deletearray", "p", kRelease},
    {"tc_delete_sized", "p_", kRelease},
    {"tc_deletearray_sized", "p_", kRelease},
    {"tc_delete_nothrow", "p_", kRelease},
    {"tc_deletearray_nothrow", "p_", kRelease},
    {"tc_delete_aligned", "p_", kRelease},
    {"tc_deletearray_aligned", "p_", kRelease},
    {"tc_delete_sized_aligned", "p__", kRelease},
    {"tc_deletearray_sized_aligned", "p__", kRelease},
    {"tc_delete_aligned_nothrow", "p__", kRelease},
    {"tc_deletearray_aligned_nothrow", "p__", kRelease},
    {"MallocExtension_GetAllocatedSize", "p", kMeasure},
    {"MallocExtension_GetOwnership", "p", kOwn},
    {"MallocExtension_GetEstimatedAllocatedSize", "s", kGoodSize},
    {"_ZN22TCMallocImplementation16GetAllocatedSizeEPKv", "_p", kMeasure},
    {"_ZN22TCMallocImplementation12GetOwnershipEPKv", "_p", kOwn},
    {"_ZN22TCMallocImplementation25GetEstimatedAllocatedSizeEm", "_s", kGoodSize},
};

inline constexpr Signature kMimallocFunctions[] = {
    {"mi_zalloc", "s", kAllocate, kRequired | kZeroed},
    {"mi_malloc_small", "s", kAllocate},
    {"mi_zalloc_small", "s", kAllocate, kZeroed},
    {"mi_mallocn", "ns", kAllocate},
    {"mi_malloc_aligned", "sa", kAllocate},
    {"mi_zalloc_aligned", "sa", kAllocate, kZeroed},
    {"mi_calloc_aligned", "nsa", kAllocate, kZeroed},
    {"mi_malloc_aligned_at", "saz", kAllocate},
    {"mi_zalloc_aligned_at", "saz", kAllocate, kZeroed},
    {"mi_calloc_aligned_at", "nsaz", kAllocate, kZeroed},
    {"mi_new", "s", kAllocate},
    {"mi_new_n", "ns", kAllocate},
    {"mi_new_nothrow", "s", kAllocate},
    {"mi_new_aligned", "sa", kAllocate},
    {"mi_new_aligned_nothrow", "sa", kAllocate},
    {"mi_new_realloc", "ps", kResize},
    {"mi_new_reallocn", "pns", kResize},
    {"mi_reallocn", "pns", kResize},
    {"mi_rezalloc", "ps", kResize, kZeroed},
    {"mi_recalloc", "pns", kResize, kZeroed},
    {"mi_realloc_aligned", "psa", kResize},
    {"mi_rezalloc_aligned", "psa", kResize, kZeroed},
    {"mi_recalloc_aligned", "pnsa", kResize, kZeroed},
    {"mi_aligned_recalloc", "pnsa", kResize, kZeroed},
    {"mi_realloc_aligned_at", "psaz", kResize},
    {"mi_rezalloc_aligned_at", "psaz", kResize, kZeroed},
    {"mi_recalloc_aligned_at", "pnsaz", kResize, kZeroed},
    {"mi_aligned_offset_recalloc", "pnsaz", kResize, kZeroed},
    {"mi_heap_realloc", "hps", kResize},
    {"mi_heap_reallocn", "hpns", kResize},
    {"mi_heap_reallocf", "hps", kResize, kFreesOnFailure},
    {"mi_heap_rezalloc", "hps", kResize},
    {"mi_heap_recalloc", "hpns", kResize},
    {"mi_heap_realloc_aligned", "hpsa", kResize},
    {"mi_heap_rezalloc_aligned", "hpsa", kResize},
    {"mi_heap_recalloc_aligned", "hpnsa", kResize},
    {"mi_heap_realloc_aligned_at", "hpsaz", kResize},
    {"mi_heap_rezalloc_aligned_at", "hpsaz", kResize},
    {"mi_heap_recalloc_aligned_at", "hpnsaz", kResize},
    {"mi_expand", "ps", kExpand},
    {"mi__expand", "ps", kExpand},
    {"mi_free_size", "p_", kRelease},
    {"mi_free_aligned", "p_", kRelease},
    {"mi_free_size_aligned", "p__", kRelease},
    {"mi_usable_size", "p", kMeasure, kRequired},
    {"mi_good_size", "s", kGoodSize},
    {"mi_check_owned", "p", kOwn},
    {"mi_is_in_heap_region", "p", kOwn},
    {"mi_heap_contains_block", "_p", kDisown},
    {"mi_arena_contains", "_p", kDisown},
    {"mi_heap_set_default", "_", kSelectHeap},
};
// clang-format on

enum AllocatorId : uint8_t { kFirefox, kJemalloc, kTcmalloc, kMimalloc, kAllocatorCount };

// The lists of names are parted by spaces, and a name may start or end with `*`.
struct Allocator {
  const char* name;
  const char* prefix;  // Empty if it has none.
  std::span<const Signature> own;
  bool prefixes_own = false;
  const char* markers;        // A module that exports one of these has the allocator.
  const char* guarded;        // A function of such a name may take a block, so it has to be known.
  const char* harmless;       // Guarded names that take no block.
  const char* needed = "";    // Beyond the functions that are kRequired.
  const char* versions = "";  // The versions that the tests run. Empty if there are no versions.
  size_t size_step = 1;       // Callers count on sizes being rounded up to this.
  bool frees_on_resize_to_zero = false;
};

inline constexpr Allocator kAllocators[kAllocatorCount] = {
    {.name = "Firefox's allocator",
     .prefix = "",
     .own = kFirefoxFunctions,
     .markers = "moz_arena_malloc moz_create_arena_with_params",
     .guarded = "moz_arena_* moz_malloc_* moz_x* jemalloc_*",
     .harmless =
         "moz_xmemdup jemalloc_stats* jemalloc_free_* jemalloc_purge_* jemalloc_set_* jemalloc_reset_* "
         "jemalloc_thread_local_arena jemalloc_replace_dynamic",
     .needed = "malloc_usable_size malloc_good_size",
     .size_step = 8},
    {.name = "jemalloc",
     .prefix = "je_",
     .own = kJemallocFunctions,
     .prefixes_own = true,
     .markers = "mallocx mallctl je_mallocx je_mallctl",
     .guarded = "je_* *allocx",
     .harmless = "je_malloc_stats_print je_malloc_message je_malloc_conf* je___aligned_alloc",
     .versions = "4.5 5.0 5.1 5.2 5.3",
     .frees_on_resize_to_zero = true},
    {.name = "tcmalloc",
     .prefix = "tc_",
     .own = kTcmallocFunctions,
     .markers = "tc_malloc tc_free",
     .guarded = "tc_*",
     .harmless = "tc_version tc_mallinfo* tc_mallopt tc_malloc_stats tc_set_new_mode tc_query_new_mode",
     .needed = "tc_malloc_size",
     .versions = "2.7 2.9 2.10 2.16 2.17 2.18",
     .frees_on_resize_to_zero = true},
    {.name = "mimalloc",
     .prefix = "mi_",
     .own = kMimallocFunctions,
     .markers = "mi_malloc mi_free",
     .guarded = "mi_*",
     .harmless =
         "mi_version mi_option* mi_stats_* mi_register_* mi_reserve_* mi_manage_* mi_process_* "
         "mi_thread_* mi_collect* mi_debug_show_arenas mi_arena_area mi_arenas_print mi_is_redirected "
         "mi_subproc_* mi_abandoned_visit_blocks *realpath mi_wcsdup mi_mbsdup *dupenv_s mi_heap_new* "
         "mi_heap_delete mi_heap_destroy mi_heap_get_* mi_heap_collect mi_heap_malloc* mi_heap_zalloc* "
         "mi_heap_calloc* mi_heap_alloc_new* mi_heap_str* mi_heap_visit_blocks mi_heap_check_owned "
         "mi_heap_guarded_* mi_heap_try_new mi_heap_set_numa_affinity mi_arena_min_alignment *_reload "
         "*_unload",
     .versions = "2.0 3.0 3.1"},
};

// An allocator's rows are its functions under each of their names.
struct Row {
  const Signature& signature;
  bool is_prefixed;
};

constexpr size_t row_count(const Allocator& allocator) {
  const size_t standard = std::size(kStandard) * (allocator.prefix[0] == '\0' ? 1 : 2);
  return standard + allocator.own.size() * (allocator.prefixes_own ? 2 : 1) + std::size(kUnprefixed);
}

constexpr Row row_of(const Allocator& allocator, size_t index) {
  for (const bool is_prefixed : {true, false}) {
    if (is_prefixed && allocator.prefix[0] == '\0') continue;
    if (index < std::size(kStandard)) return {kStandard[index], is_prefixed};
    index -= std::size(kStandard);
    if (is_prefixed && !allocator.prefixes_own) continue;
    if (index < allocator.own.size()) return {allocator.own[index], is_prefixed};
    index -= allocator.own.size();
  }
  return {kUnprefixed[index], false};
}

inline constexpr size_t kMaxRows = row_count(kAllocators[kMimalloc]);

}  // namespace secheap::allocators
