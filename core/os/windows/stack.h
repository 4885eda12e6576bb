#pragma once

namespace secheap::os {

// Cached rules are used only once this has been called, since the rules of a DLL must go when it does. It
// takes a lock of the loader's and uses the heap, so a heap call must not make it.
void watch_modules_for_stacks();

}  // namespace secheap::os
