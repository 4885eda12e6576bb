// Does one job for a process of the other bitness: see inject/request.h.
#include <cstdlib>

#include "inject/inject.h"
#include "inject/request.h"
#include "os/windows/handle.h"

namespace secheap::inject {
namespace {

Handle borrow(HANDLE owner, unsigned long theirs) {
  Handle ours;
  if (theirs != 0) {
    DuplicateHandle(owner, ULongToHandle(theirs), GetCurrentProcess(), ours.put(), 0, FALSE,
                    DUPLICATE_SAME_ACCESS);
  }
  return ours;
}

bool serve(DWORD pid, unsigned long request_handle) {
  const Handle client(OpenProcess(PROCESS_DUP_HANDLE, FALSE, pid));
  const Handle section = borrow(client.get(), request_handle);
  const View<HelperRequest> request(
      static_cast<HelperRequest*>(MapViewOfFile(section.get(), FILE_MAP_WRITE, 0, 0, sizeof(HelperRequest))));
  if (!request) return false;

  const Handle process = borrow(client.get(), request->process);
  const Handle thread = borrow(client.get(), request->first_thread);
  const Handle reply = borrow(client.get(), request->reply_section);
  const Handle event = borrow(client.get(), request->reply_event);
  if (!process || (request->first_thread != 0 && !thread)) return false;

  request->options[sizeof request->options - 1] = '\0';
  request->supervisors[sizeof request->supervisors - 1] = '\0';
  const Job job{process.get(), thread.get(),     reply.get(),
                event.get(),   request->options, request->supervisors};
  const Path dll = Path::of_module(nullptr).sibling(dll_name(kOwnBitness));
  request->result = thread ? inject_at_start(job, dll) : attach(job, dll);
  return true;
}

}  // namespace
}  // namespace secheap::inject

int main(int argc, char** argv) {
  const auto number = [&](int index) { return std::strtoul(argv[index], nullptr, 10); };
  const bool understood = argc == 4 && number(1) == secheap::inject::kRequestFormat;
  return understood && secheap::inject::serve(number(2), number(3)) ? 0 : 1;
}
