#include "inject/parcel.h"

#include <detours.h>

#include <cstring>
#include <initializer_list>

#include "inject/request.h"
#include "os/windows/handle.h"

namespace secheap::inject {
namespace {

bool lend(HANDLE ours, HANDLE process, DWORD access, HANDLE& theirs) {
  return ours == nullptr || DuplicateHandle(GetCurrentProcess(), ours, process, &theirs, access, FALSE, 0);
}

void release(HANDLE process, const void* inside) {
  MEMORY_BASIC_INFORMATION region{};
  if (inside != nullptr && VirtualQueryEx(process, inside, &region, sizeof region) != 0) {
    VirtualFreeEx(process, region.AllocationBase, 0, MEM_RELEASE);
  }
}

}  // namespace

Parcel::Parcel(const Job& job) : process_(job.process) {
  const auto request = make_pages<Request>();
  if (!request || job.options.size() >= sizeof request->options ||
      !lend(job.reply_section, process_, FILE_MAP_READ | FILE_MAP_WRITE, section_) ||
      !lend(job.reply_event, process_, EVENT_MODIFY_STATE, event_)) {
    return;
  }
  request->format = kRequestFormat;
  request->is_attach = job.first_thread == nullptr ? 1 : 0;
  request->reply_section = HandleToULong(section_);
  request->reply_event = HandleToULong(event_);
  std::memcpy(request->options, job.options.data(), job.options.size());
  payload_ = DetourCopyPayloadToProcessEx(process_, kRequestId, request.get(), sizeof(Request));
}

Parcel::~Parcel() {
  release(process_, payload_);
  release(process_, path_);
  for (HANDLE handle : {section_, event_}) {
    if (handle != nullptr)
      DuplicateHandle(process_, handle, nullptr, nullptr, 0, FALSE, DUPLICATE_CLOSE_SOURCE);
  }
}

void* Parcel::add_path(const Path& dll) {
  const size_t size = (dll.view().size() + 1) * sizeof(wchar_t);
  path_ = VirtualAllocEx(process_, nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return path_ != nullptr && WriteProcessMemory(process_, path_, dll.c_str(), size, nullptr) ? path_
                                                                                             : nullptr;
}

void Parcel::hand_over_request() { section_ = event_ = payload_ = nullptr; }

void* load_library_address() {
  return reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "LoadLibraryW"));
}

}  // namespace secheap::inject
