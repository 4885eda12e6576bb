// How the DLL learns its options from whoever loaded it, and answers them. All of it runs in DllMain.
#pragma once

#include <string_view>

#include "config/options.h"
#include "report/status.h"

namespace secheap::handshake {

// When and how the DLL was loaded.
enum class Load {
  kAtStart,    // An import of the program: no C runtime has started yet.
  kLate,       // LoadLibrary, by the program or before its entry point: blocks and heaps exist already.
  kAttach,     // `secheap attach`: late too, and the command does the talking, not the process.
  kCancelled,  // An attach that has timed out. The handshake is over, and DllMain must return FALSE.
};

// The first call of DLL_PROCESS_ATTACH, after os::start(). `is_import` is whether DllMain's last argument is
// not null. Restores the headers that Detours patched, and takes the options from the launcher's, the
// parent's or the attacher's request, else from SECHEAP_OPTIONS. A bad option gets a line, and keeps its
// default.
Load begin(bool is_import);

// The options as they were asked for. Children get these, whatever this process falls back to.
const Options& requested_options();

// Exactly one of these two ends the handshake.

// The hooks are in, under the profile of active_options().
void confirm();
// No hook is in. `cause` is a phrase such as "its code cannot be patched". It goes to whoever waits for an
// answer, else to standard error.
void refuse(Reason reason, std::string_view cause);

}  // namespace secheap::handshake
