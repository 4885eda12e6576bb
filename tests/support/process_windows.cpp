#include <windows.h>

#include <cwchar>
#include <memory>
#include <system_error>

#include "support/files.h"
#include "support/process.h"

namespace secheap::test {
namespace {

namespace fs = std::filesystem;
using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

[[noreturn]] void throw_last_error(const fs::path& subject) {
  const auto error = static_cast<int>(GetLastError());
  throw std::system_error(error, std::system_category(), subject.string());
}

Handle open_inheritable(const fs::path& path, DWORD access) {
  SECURITY_ATTRIBUTES inherit{.nLength = sizeof inherit, .bInheritHandle = TRUE};
  HANDLE file = CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                            &inherit, OPEN_ALWAYS, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) throw_last_error(path);
  return {file, &CloseHandle};
}

// The C runtime's rule: backslashes are literal unless a quote follows them.
std::wstring quoted(const std::wstring& argument) {
  if (!argument.empty() && argument.find_first_of(L" \t\n\"") == std::wstring::npos) return argument;
  std::wstring text = L"\"";
  size_t backslashes = 0;
  for (const wchar_t letter : argument) {
    if (letter == L'"') text.append(backslashes + 1, L'\\');
    backslashes = letter == L'\\' ? backslashes + 1 : 0;
    text += letter;
  }
  return text.append(backslashes, L'\\') + L'"';
}

std::wstring widened(const std::string& utf8) {
  return fs::path(std::u8string(utf8.begin(), utf8.end())).native();
}

std::wstring environment_block(const std::map<std::string, std::string>& added) {
  std::wstring block;
  for (const auto& [name, value] : added) block += widened(name) + L'=' + widened(value) + L'\0';
  wchar_t* own = GetEnvironmentStringsW();
  for (const wchar_t* entry = own; *entry != 0; entry += std::wcslen(entry) + 1) {
    const std::wstring text = entry;
    if (!added.contains(fs::path(text.substr(0, text.find(L'='))).string())) block += text + L'\0';
  }
  FreeEnvironmentStringsW(own);
  return block;
}

}  // namespace

Outcome run(const std::vector<fs::path>& arguments, const RunOptions& options) {
  const TempDir streams;
  write_file(streams / "in", options.input);
  const Handle in = open_inheritable(streams / "in", GENERIC_READ);
  const Handle out = open_inheritable(streams / "out", GENERIC_WRITE);
  const Handle err = open_inheritable(streams / "err", GENERIC_WRITE);

  std::wstring line;
  for (const fs::path& argument : arguments) line += (line.empty() ? L"" : L" ") + quoted(argument.native());
  STARTUPINFOW startup{.cb = sizeof startup,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .hStdInput = in.get(),
                       .hStdOutput = out.get(),
                       .hStdError = err.get()};
  PROCESS_INFORMATION created{};
  if (!CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, CREATE_UNICODE_ENVIRONMENT,
                      environment_block(options.environment).data(),
                      options.directory.empty() ? nullptr : options.directory.c_str(), &startup, &created)) {
    throw_last_error(arguments.at(0));
  }
  const Handle process(created.hProcess, &CloseHandle);
  const Handle thread(created.hThread, &CloseHandle);

  const auto timeout = static_cast<DWORD>(std::chrono::milliseconds(options.timeout).count());
  if (WaitForSingleObject(process.get(), timeout) != WAIT_OBJECT_0) {
    TerminateProcess(process.get(), 1);
    throw std::runtime_error(arguments[0].string() + " timed out: " + read_file(streams / "err"));
  }
  DWORD exit_code = 0;
  GetExitCodeProcess(process.get(), &exit_code);
  return {.exit_code = exit_code, .out = read_file(streams / "out"), .err = read_file(streams / "err")};
}

}  // namespace secheap::test
