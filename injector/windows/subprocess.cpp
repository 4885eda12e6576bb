// The programs that the command starts for its own use: tools, and the children of a self-test.
#include <mutex>

#include "common/platform.h"
#include "windows/command_line.h"
#include "windows/win32.h"

namespace secheap {
namespace {

// Holds any report whole, so that a child never waits for its reader.
constexpr DWORD kPipeSize = 64 * 1024;

struct Subprocess {
  Handle process;  // Empty if the program could not be started. The last error says why.
  Handle pipe;
};

// One of the program's streams goes into the pipe. Standard error is otherwise this process's own.
Subprocess start_subprocess(const wchar_t* image, const std::vector<std::string>& words, Stream stream) {
  std::wstring line;
  for (const std::string& word : words) line += (line.empty() ? L"" : L" ") + quote_argument(to_wide(word));
  // One at a time, so that no child inherits another's pipe.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Handle reader;
  Handle writer;
  if (!CreatePipe(reader.put(), writer.put(), nullptr, kPipeSize)) return {};
  SetHandleInformation(writer.get(), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);

  STARTUPINFOW startup{
      .cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES, .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
  (stream == Stream::kOutput ? startup.hStdOutput : startup.hStdError) = writer.get();
  PROCESS_INFORMATION created{};
  if (!CreateProcessW(image, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup, &created))
    return {};
  const Handle thread(created.hThread);
  return {Handle(created.hProcess), std::move(reader)};
}

LONG WINAPI end_at_once(EXCEPTION_POINTERS* exception) {
  TerminateProcess(GetCurrentProcess(), exception->ExceptionRecord->ExceptionCode);
  return EXCEPTION_EXECUTE_HANDLER;
}

}  // namespace

std::optional<std::string> output_of_tool(const std::vector<std::string>& words) {
  // CreateProcess would look in the current folder first, which may be where a stranger's report was
  // unpacked.
  const std::wstring image =
      search_path(to_wide(environment_variable("PATH").value_or("")).c_str(), to_wide(words[0]), L".exe");
  if (image.empty()) return std::nullopt;
  const Subprocess tool = start_subprocess(image.c_str(), words, Stream::kOutput);
  if (!tool.process) return std::nullopt;
  std::string output;
  char chunk[4096];
  for (DWORD size = 0; ReadFile(tool.pipe.get(), chunk, sizeof chunk, &size, nullptr);)
    output.append(chunk, size);
  return output;
}

void forget_inherited_options() { SetEnvironmentVariableW(L"SECHEAP_OPTIONS", nullptr); }

std::string discarded_log() { return R"(log_path=\\.\NUL)"; }

ChildResult run_self(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), to_text(own_path()));
  const Subprocess child = start_subprocess(own_path().c_str(), arguments, Stream::kError);
  if (!child.process) throw_last_error("cannot start a child");
  if (WaitForSingleObject(child.process.get(), kChildSeconds * 1000) != WAIT_OBJECT_0)
    TerminateProcess(child.process.get(), WAIT_TIMEOUT);

  DWORD exit_code = 0;
  GetExitCodeProcess(child.process.get(), &exit_code);
  std::string errors(kPipeSize, '\0');
  DWORD count = 0;
  PeekNamedPipe(child.pipe.get(), errors.data(), kPipeSize, &count, nullptr, nullptr);
  errors.resize(count);
  return {exit_code, errors};
}

void expect_to_crash() {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  SetUnhandledExceptionFilter(end_at_once);
}

}  // namespace secheap
