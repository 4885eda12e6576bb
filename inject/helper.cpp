#include "inject/helper.h"

#include <cstring>

#include "base/text.h"
#include "os/windows/handle.h"

namespace secheap::inject {
namespace {

constexpr DWORD kHelperMilliseconds = 2 * kAttachMilliseconds;

Obstacle run(const Path& helper, HANDLE order) {
  Text<64> words;
  (words << "secheap-helper ").decimal(kRequestFormat) << ' ';
  words.decimal(GetCurrentProcessId()) << ' ';
  words.decimal(HandleToULong(order));
  wchar_t line[64]{};
  for (size_t i = 0; i < words.size(); ++i) line[i] = static_cast<unsigned char>(words.view()[i]);

  STARTUPINFOW startup{.cb = sizeof startup};
  PROCESS_INFORMATION started{};
  if (!CreateProcessW(helper.c_str(), line, nullptr, nullptr, FALSE, DETACHED_PROCESS, nullptr, nullptr,
                      &startup, &started)) {
    return GetLastError() == ERROR_FILE_NOT_FOUND ? Obstacle::kMissingHelper : Obstacle::kHelperFailed;
  }
  const Handle process(started.hProcess);
  const Handle thread(started.hThread);
  if (WaitForSingleObject(process.get(), kHelperMilliseconds) == WAIT_OBJECT_0) return Obstacle::kNone;
  // It must not go on patching a process that has been resumed.
  TerminateProcess(process.get(), 1);
  WaitForSingleObject(process.get(), kHelperMilliseconds);
  return Obstacle::kTimedOut;
}

}  // namespace

Obstacle ask_helper(const Job& job, const Path& helper) {
  const Handle section(
      CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, 0, sizeof(HelperOrder), nullptr));
  const View<HelperOrder> order(
      static_cast<HelperOrder*>(MapViewOfFile(section.get(), FILE_MAP_WRITE, 0, 0, 0)));
  if (!order || job.options.size() >= sizeof order->options) return Obstacle::kHelperFailed;
  order->process = HandleToULong(job.process);
  order->first_thread = HandleToULong(job.first_thread);
  order->reply_section = HandleToULong(job.reply_section);
  order->reply_event = HandleToULong(job.reply_event);
  order->result = Obstacle::kHelperFailed;
  std::memcpy(order->options, job.options.data(), job.options.size());

  const Obstacle failure = run(helper, section.get());
  return failure != Obstacle::kNone ? failure : order->result;
}

}  // namespace secheap::inject
