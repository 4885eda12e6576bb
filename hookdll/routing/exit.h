#pragma once

#include "routing/native.h"

namespace secheap::hook {

// The hook on ExitProcess. It makes the last checks while the other threads still live, so that no lock is
// lost and no record is half written.
void NTAPI exit_process(NTSTATUS code);

// For a process that ends without that call, when its last thread returns.
void finish_process();

}  // namespace secheap::hook
