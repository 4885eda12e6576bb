#include <mutex>

#include "common/platform.h"
#include "selftest/child.h"
#include "windows/command_line.h"
#include "windows/win32.h"

namespace secheap::selftest {
namespace {

// Holds any report whole, so that a child never waits for its reader.
constexpr DWORD kPipeSize = 64 * 1024;

struct Started {
  Handle process;
  Handle errors;
};

Started start(std::wstring command_line) {
  // One at a time, so that no child inherits another's pipe.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  HANDLE read_end = nullptr;
  HANDLE write_end = nullptr;
  if (!CreatePipe(&read_end, &write_end, nullptr, kPipeSize)) throw_last_error("cannot create a pipe");
  Handle reader(read_end);
  const Handle writer(write_end);
  SetHandleInformation(write_end, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);

  STARTUPINFOW startup{.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES, .hStdError = write_end};
  PROCESS_INFORMATION created{};
  if (!CreateProcessW(own_path().c_str(), command_line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr,
                      &startup, &created)) {
    throw_last_error("cannot start a child");
  }
  const Handle thread(created.hThread);
  return {Handle(created.hProcess), std::move(reader)};
}

LONG WINAPI end_at_once(EXCEPTION_POINTERS* exception) {
  TerminateProcess(GetCurrentProcess(), exception->ExceptionRecord->ExceptionCode);
  return EXCEPTION_EXECUTE_HANDLER;
}

}  // namespace

void forget_inherited_options() { SetEnvironmentVariableW(L"SECHEAP_OPTIONS", nullptr); }

std::string discarded_log() { return R"(log_path=\\.\NUL)"; }

Ending run_self(const std::vector<std::string>& arguments) {
  std::wstring line = L'"' + own_path().native() + L'"';
  for (const std::string& argument : arguments) line += L' ' + quote_argument(to_wide(argument));
  const Started child = start(line);
  if (WaitForSingleObject(child.process.get(), kChildSeconds * 1000) != WAIT_OBJECT_0)
    TerminateProcess(child.process.get(), WAIT_TIMEOUT);

  DWORD exit_code = 0;
  GetExitCodeProcess(child.process.get(), &exit_code);
  std::string errors(kPipeSize, '\0');
  DWORD count = 0;
  PeekNamedPipe(child.errors.get(), errors.data(), kPipeSize, &count, nullptr, nullptr);
  errors.resize(count);
  return {exit_code, errors};
}

void expect_to_crash() {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  SetUnhandledExceptionFilter(end_at_once);
}

}  // namespace secheap::selftest
