// A sanitizer brings a heap of its own, and checks more than SecHeap does. Such a program is left alone.
#pragma once

namespace secheap::preload {

bool has_sanitizer();

// AddressSanitizer refuses to start behind a preloaded library, unless an option of its own allows that. If
// the program overrides the library's way of setting it, this starts the program anew with it in the
// environment.
void let_sanitizer_start(char** arguments);

}  // namespace secheap::preload
