// Conservative collectors and leak checkers read all of each library's writable segments. This library has
// guard pages among its zeroed data, and no pointer there that they need.
#pragma once

namespace secheap::preload {

// Takes that data out of the segments that dl_iterate_phdr describes. It stays mapped.
void hide_data_from_scanners();

}  // namespace secheap::preload
