#pragma once

namespace secheap::preload {

// A plugin loaded with RTLD_DEEPBIND finds libc's free before ours, and would give it SecHeap's blocks, such
// as strdup's. This points libc's own symbols at ours. glibc's functions stay reachable as __libc_free and so
// on.
void serve_deep_bound_plugins();

}  // namespace secheap::preload
