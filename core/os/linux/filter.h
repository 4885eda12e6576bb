// Runs a seccomp filter, which is a classic BPF program, to learn what the kernel would do with a call.
#pragma once

#include <linux/filter.h>

#include <span>

#include "os/linux/syscall.h"

namespace secheap::os {

// One of the SECCOMP_RET values, without its data. The kernel must have accepted the filter.
uint32_t verdict_of(std::span<const sock_filter> filter, const Call& call);

}  // namespace secheap::os
