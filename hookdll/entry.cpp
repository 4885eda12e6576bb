// The DLL's entry point. There is no C runtime, so nothing runs before it.
#include "api/runtime.h"
#include "handshake.h"
#include "os/platform.h"
#include "os/system.h"
#include "routing/exit.h"
#include "routing/place.h"
#include "start.h"

namespace secheap::hook {
namespace {

BOOL on_process_attach(bool is_import) {
  os::start();
  const handshake::Arrival arrival = handshake::begin(is_import);
  if (arrival == handshake::Arrival::kWithdrawn) return FALSE;
  Text<256> cause;
  if (!start_protection(handshake::requested_options(), arrival != handshake::Arrival::kAtStart, cause)) {
    handshake::refuse(Reason::kBlocked, cause.view());
    // A failed import would keep the program from starting.
    return is_import ? TRUE : FALSE;
  }
  // The hooks and the blocks outlive any FreeLibrary.
  HMODULE self = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<const wchar_t*>(&__ImageBase), &self);
  handshake::confirm();
  return TRUE;
}

}  // namespace
}  // namespace secheap::hook

extern "C" BOOL WINAPI secheap_entry(HINSTANCE /*module*/, DWORD reason, void* static_load) {
  using namespace secheap;
  const os::KeepLastError keep;
  if (reason == DLL_PROCESS_ATTACH) return hook::on_process_attach(static_load != nullptr);
  if (!runtime::is_started()) return TRUE;
  if (reason == DLL_THREAD_ATTACH) {
    os::thread_state_slot.renew();
  } else if (reason == DLL_THREAD_DETACH) {
    const hook::ScopedPlace scope(hook::kInSystem);
    runtime::end_thread();
    os::thread_state_slot.retire();
  } else {
    hook::finish_process();
  }
  return TRUE;
}
