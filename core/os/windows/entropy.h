// The sources behind os::entropy(). The usual calls live in DLLs that load a C runtime, which must not start
// before the hook.
#pragma once

#include <cstddef>

namespace secheap::os {

void open_entropy_sources();

// The generator of the Windows kernel. False under Wine, and in a sandbox that denies the device.
bool read_kernel_generator(void* buffer, size_t size);

}  // namespace secheap::os
