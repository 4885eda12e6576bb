// The calls by which a program changes the pages of its own blocks. See heap/region/altered_pages.h.
#pragma once

#include "os/linux/syscall.h"

namespace secheap::preload {

// Before any system call of the program's.
void note_page_call(const os::Call& call);

}  // namespace secheap::preload
