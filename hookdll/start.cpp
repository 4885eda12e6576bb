#include "start.h"

#include "api/runtime.h"
#include "bounds/runtimes.h"
#include "config/active.h"
#include "engine/imports.h"
#include "engine/inline.h"
#include "faults.h"
#include "os/windows/stack.h"
#include "private_allocator.h"
#include "report/status.h"
#include "routing/known_blocks.h"
#include "routing/place.h"
#include "standard_error.h"
#include "table.h"

namespace secheap::hook {
namespace {

// Has one of ntdll's functions free a block of the process heap. `wrap` makes its argument of the block.
template <class Wrap>
bool reaches_hook(const char* name, Wrap wrap) {
  void* function = reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name));
  if (function == nullptr) return true;
  void* argument = wrap(HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, 64));
  const ScopedPlace scope(kProbing);
  reinterpret_cast<void(NTAPI*)(void*)>(function)(argument);
  return place.get() != kProbing;
}

// If ntdll had a private way to free, it would one day give a block of SecHeap's to the system's heap. Its
// compiler may inline a call in one function and not in the next, so each kind that takes a block is tried.
bool sees_frees_inside_ntdll() {
  UNICODE_STRING text{};
  const auto as_it_is = [](void* block) { return block; };
  const auto in_string = [&text](void* block) {
    text = {0, sizeof(wchar_t), static_cast<wchar_t*>(block)};
    return &text;
  };
  const auto by_pointer = [&](void* block) { return &in_string(block)->Buffer; };
  return reaches_hook("RtlFreeUnicodeString", in_string) && reaches_hook("RtlFreeAnsiString", in_string) &&
         reaches_hook("RtlFreeOemString", in_string) && reaches_hook("RtlFreeSid", as_it_is) &&
         reaches_hook("RtlDestroyEnvironment", as_it_is) &&
         reaches_hook("RtlDeleteSecurityObject", by_pointer);
}

void hook_imports(const Module& module) {
  if (!patch_imports(module)) publish_partial(Reason::kFallback);
}

void on_module(const Module& module, Threads threads) {
  if (active_options().engine == Engine::kIat) hook_imports(module);
  meet_private_allocator(module, threads);
  bound_copies(module, threads);
}

void on_unloading(const Module& module) {
  forget_private_allocator(module);
  unbound_copies(module);
}

// A C runtime's heap is known to be ordinary, unlike other heaps that are older than the hook. A runtime that
// has not started gives null, but for a debug one, which would assert.
void serve_runtime_heap(const Module& module) {
  const bool is_debug = module.is_named("*d.dll");
  void* found = is_c_runtime(module) && !is_debug ? module.find_export("_get_heap_handle") : nullptr;
  HANDLE heap = found != nullptr ? reinterpret_cast<HANDLE(__cdecl*)()>(found)() : nullptr;
  if (heap != nullptr && find_heap_quickly(heap) == nullptr) add_heap(heap, {}, true);
}

}  // namespace

// Until the registry opens, the hooks pass every call on. So the core can start with options that depend on
// which hooks went in.
bool start_protection(const Options& requested, bool late, TextWriter& cause) {
  place.start();
  Options options = requested;
  if (options.engine == Engine::kDetours) {
    const Hooks hooks = hook_table(Engine::kDetours);
    if (!find_originals(hooks, cause)) return false;
    if (!have_room_for_jumps(hooks, cause) || !install_inline(hooks, Threads::kSuspend, cause))
      options.engine = Engine::kIat;
  }
  bool sees_all = false;
  if (options.engine == Engine::kIat) {
    if (!prepare_import_hooks(hook_table(Engine::kIat), cause)) return false;
  } else {
    sees_all = sees_frees_inside_ntdll();
    if (!sees_all) cause << "ntdll frees blocks past its exported function";
  }
  follow_standard_error();

  const bool weakened = !sees_all && options.heap == HeapChoice::kSecure;
  if (weakened) fall_back(options, Profile::kCompat);
  runtime::start(options, requested.profile);
  if (options.engine != requested.engine) {
    announce_fallback(options.profile, (cause << ", so only import tables are hooked").view());
  } else if (weakened) {
    announce_fallback(options.profile, cause.size() != 0 ? cause.view() : "engine=iat can only delay frees");
  }
  if (late) publish_partial(Reason::kLateAttach);

  watch_faults();
  if (recorded_depth() != 0 || may_carry_on()) os::watch_modules_for_stacks();
  if (sees_all) known_blocks.enable();
  choose_to_serve(options.heap == HeapChoice::kSecure);
  add_heap(GetProcessHeap(), {}, true);
  for_each_module(serve_runtime_heap);
  open_registry();

  set_pool_switches(late);
  for_each_module([](const Module& module) { on_module(module, Threads::kSuspend); });
  if (!watch_modules([](const Module& module) { on_module(module, Threads::kIgnore); }, on_unloading)) {
    publish_partial(Reason::kFallback);
  }
  return true;
}

}  // namespace secheap::hook
