#include "preload/private/allocators.h"

#include <dlfcn.h>

#include "api/coverage.h"
#include "api/runtime.h"
#include "os/linux/sandbox.h"
#include "preload/private/elf_module.h"

// The loader looks these up anyway, which spares a process without any a search of its modules.
extern "C" {
#define SECHEAP_MARKERS(F)        \
  F(moz_arena_malloc)             \
  F(moz_create_arena_with_params) \
  F(mallocx) F(mallctl) F(je_mallocx) F(je_mallctl) F(tc_malloc) F(tc_free) F(mi_malloc) F(mi_free)
#define SECHEAP_DECLARE(name) [[gnu::weak, gnu::visibility("default")]] void name();
SECHEAP_MARKERS(SECHEAP_DECLARE)
SECHEAP_DECLARE(PyObject_Malloc)
#undef SECHEAP_DECLARE
}

namespace secheap::preload {
namespace {

struct Findings {
  const void* malloc;  // The one that the program uses.
  bool has_met_its_family = false;
  bool serves_it = false;
};

int meet_module(dl_phdr_info* about, size_t /*size*/, void* context) {
  auto& findings = *static_cast<Findings*>(context);
  const ElfModule module(*about);
  const families::Outcome outcome = families::meet(module);
  if (module.find("malloc") == findings.malloc) {
    findings.has_met_its_family = outcome.has_family;
    findings.serves_it = outcome.serves_malloc;
  }
  return 0;
}

}  // namespace

bool has_known_allocator() {
#define SECHEAP_OR_EXISTS(name) || (name) != nullptr
  return false SECHEAP_MARKERS(SECHEAP_OR_EXISTS);  // NOLINT(readability-simplify-boolean-expr)
#undef SECHEAP_OR_EXISTS
}

void meet_private_allocators(bool has_other_malloc) {
  // Until it has read its switch, which it does not under -E and -I.
  if (PyObject_Malloc != nullptr) coverage::note_pool(kPythonPools, coverage::Pool::kOn);
  if (moz_arena_malloc != nullptr && has_other_malloc) os::expect_file_broker();
  Findings findings{};
  if (has_known_allocator()) {
    findings.malloc = dlsym(RTLD_DEFAULT, "malloc");
    dl_iterate_phdr(meet_module, &findings);
  }
  if (!has_other_malloc || findings.serves_it) return;
  runtime::mark_bypassed(Reason::kPrivateAllocator);
  if (!findings.has_met_its_family)
    coverage::note_unserved_allocator("its own malloc",
                                      "it exports no family of functions that SecHeap knows");
}

}  // namespace secheap::preload
