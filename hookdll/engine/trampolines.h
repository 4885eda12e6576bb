// Hooks for the functions of one module that have no room for Detours' jump. They go through a page of code
// that lies close enough above the module for its jumps and its export table to reach. Callers hold the
// loader lock.
#pragma once

#include "engine/hook.h"

namespace secheap::hook {

class Trampolines {
 public:
  // Turns the function's first instruction into a short jump to padding nearby, which leads on to the
  // hook. Like any inline hook, it catches every caller.
  bool hook_by_short_jump(const Module& module, const Hook& hook, const Prologue& prologue);

  // Changes no code of the module, only its export table. That catches whoever looks the function up from
  // now on. Imports that are already bound need redirect().
  bool hook_by_export(const Module& module, const Hook& hook);

  // What an import of `function` should hold.
  [[nodiscard]] void* redirect(void* function) const;
  [[nodiscard]] bool redirects() const { return redirects_; }

  // For a module that is being unloaded.
  void release();

 private:
  struct Trampoline;

  // Null if there is no room.
  Trampoline* next(const Module& module);

  Trampoline* page_ = nullptr;
  size_t count_ = 0;
  bool redirects_ = false;
};

}  // namespace secheap::hook
