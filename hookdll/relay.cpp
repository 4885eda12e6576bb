#include "relay.h"

#include "os/windows/objects.h"
#include "plant/files.h"

namespace secheap::hook {
namespace {

DWORD WINAPI run_relay(void* /*unused*/) {
  const plant::Path own = plant::Path::of_module(reinterpret_cast<HMODULE>(&__ImageBase));
  const plant::Path command = own.sibling(L"secheap.exe");
  Text<64> words;
  (words << "secheap events --relay-for ").decimal(GetCurrentProcessId());
  wchar_t line[64];
  os::to_wide(words.view(), line, ARRAYSIZE(line));
  STARTUPINFOW startup{.cb = sizeof startup, .dwFlags = STARTF_FORCEOFFFEEDBACK};
  PROCESS_INFORMATION relay{};
  // It keeps none of the program's handles, nor its console or its folder.
  if (CreateProcessW(command.c_str(), line, nullptr, nullptr, FALSE, DETACHED_PROCESS, nullptr,
                     own.sibling(L".").c_str(), &startup, &relay) == FALSE)
    return 1;
  const Handle process(relay.hProcess);
  const Handle thread(relay.hThread);
  return 0;
}

}  // namespace

uint32_t start_relay() {
  DWORD id = 0;
  const Handle thread(CreateThread(nullptr, 0, run_relay, nullptr, 0, &id));
  return thread ? id : 0;
}

}  // namespace secheap::hook
