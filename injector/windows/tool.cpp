#include "common/tool.h"

#include "common/platform.h"
#include "windows/command_line.h"
#include "windows/win32.h"

namespace secheap {

std::optional<std::string> output_of_tool(const std::vector<std::string>& words) {
  // CreateProcess would look in the current folder first, which may be where a stranger's report was
  // unpacked.
  wchar_t image[MAX_PATH] = {};
  const DWORD length = SearchPathW(to_wide(environment_variable("PATH").value_or("")).c_str(),
                                   to_wide(words[0]).c_str(), L".exe", MAX_PATH, image, nullptr);
  if (length == 0 || length >= MAX_PATH) return std::nullopt;
  std::wstring line;
  for (const std::string& word : words) line += quote_argument(to_wide(word)) + L' ';

  Handle reader;
  Handle writer;
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  if (!CreatePipe(reader.put(), writer.put(), &inherited, 0)) return std::nullopt;
  STARTUPINFOW startup{.cb = sizeof startup,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .hStdOutput = writer.get(),
                       .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
  PROCESS_INFORMATION created{};
  if (!CreateProcessW(image, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup, &created)) {
    return std::nullopt;
  }
  const Handle process(created.hProcess);
  const Handle thread(created.hThread);
  writer.reset();

  std::string output;
  char chunk[4096];
  for (DWORD size = 0; ReadFile(reader.get(), chunk, sizeof chunk, &size, nullptr);)
    output.append(chunk, size);
  return output;
}

}  // namespace secheap
