// What the system fixes for the processor. Each abi.h defines these in secheap::arch:
//
//   Context                   the registers of an interrupted thread, as a fault handler gets them
//   copy_source(context), copy_destination(context)   how far a copy_bytes() that has faulted there has come
//   abandon_copy(context)     makes that copy_bytes() return once the thread goes on
//   program_counter(context)
//   leave_call(context), reenter_call(context, target)   from a function's first instruction back to its
//                             caller, and the reverse
//   kMachine                  the number that the headers of this build's programs have
//
// and what only that system has.
#pragma once

#include "arch/cpu.h"

namespace secheap::arch {

struct FrameRegisters {
  uintptr_t pc;
  uintptr_t sp;
  uintptr_t fp;
};

}  // namespace secheap::arch

#ifdef _WIN32
#include "arch/x86/windows/abi.h"
#else
#include "arch/x86/linux/abi.h"
#endif
