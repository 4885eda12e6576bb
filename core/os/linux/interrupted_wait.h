// A handled signal ends sleep, poll and their kin with EINTR, whatever SA_RESTART says. The program did not
// ask for SecHeap's signal, so its handler takes such a wait up again.
#pragma once

#include <ucontext.h>

namespace secheap::os {

class InterruptedWait {
 public:
  // At the start of the handler.
  explicit InterruptedWait(ucontext_t& context);
  // At its end. Does nothing if the thread was not in a wait that is known, or if a signal of the program's
  // is due too.
  void resume() const;

 private:
  ucontext_t& context_;
  bool is_same_call_;
};

}  // namespace secheap::os
